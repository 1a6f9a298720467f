"""`da-bench ui`: one MLflow server for a store, and a link to each suite's table of scores."""

import fcntl
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from da_core import InputError

from da_bench.tracking.store import DEFAULT_FOLDER, Store

HOST, USUAL_PORT = "127.0.0.1", 5000


def ui(*, results: Path = DEFAULT_FOLDER, port: int | None = None) -> str:
    """Serve the MLflow UI for the store, to this machine only. If it is served already, print the links again.

    Parameters
    ----------
    results
        The folder of the local store. MLFLOW_TRACKING_URI, if set, is used instead.
    port
        The port to listen on. Unless given, 5000 or else any free one.
    """
    store = Store(results)
    if store.is_server:
        return "MLFLOW_TRACKING_URI names a server, which has its own UI: open that address in a browser."
    store.require_runs()
    # The server inherits the lock, so the port in this file counts for just as long as the server lives.
    with store.marker("ui").open("a+") as marker:
        with store.lock():
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                running = int(Path(marker.name).read_text("utf-8"))
            else:
                running, port = 0, _free(port)
                Path(marker.name).write_text(str(port), "utf-8")
        if running:
            return f"The UI is running already.\n{_links(store, running)}"
        print(f"Open a suite's runs once the server has started. Ctrl-C stops it.\n{_links(store, port)}", flush=True)
        os.set_inheritable(marker.fileno(), True)
        # Through the environment, since a database address may hold a password.
        settings = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        words = [*f"-P -m mlflow server --host {HOST} --port {port} --workers 1".split(), "--uvicorn-opts"]
        return os.execve(sys.executable, [sys.executable, *words, "--log-level warning"], os.environ | settings)


def _links(store: Store, port: int | None) -> str:
    from da_bench.tracking.views import run_tables

    return "\n".join(f"\n{name}: http://{HOST}:{port}/{page}" for name, page in run_tables(store).items())


def _free(wanted: int | None) -> int:
    for port in [wanted] if wanted else [USUAL_PORT, 0]:
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as listener:
            return listener.getsockname()[1]
    raise InputError(f"Port {wanted} cannot be used. Choose another --port, or leave it out.")
