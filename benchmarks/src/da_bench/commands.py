"""The `da-bench` command."""

import logging
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from da_core import InputError, cli

from da_bench.check import check
from da_bench.speed.command import speed
from da_bench.store import DEFAULT_FOLDER, Store


def run(
    suite: str = "quick",
    /,
    *,
    data: Path | None = None,
    only: list[str] | None = None,
    results: Path = DEFAULT_FOLDER,
    device: str = "auto",
    upload_reports: bool = False,
) -> int:
    """Run a suite, and log each task, recipe and seed to MLflow. Ends with status 1 if a run failed.

    Parameters
    ----------
    suite
        A name from `da-bench list`, or a TOML file.
    data
        The folder that holds the suite's data sets.
    only
        Run just this method or data set. Repeat it to narrow further.
    results
        The folder of the local store. MLFLOW_TRACKING_URI, if set, is used instead.
    device
        auto, cpu, cuda, cuda:N or mps.
    upload_reports
        Send report.html, which may show your images, to a remote store too.
    """
    from da_bench.suite import load_suite

    chosen, store = load_suite(suite).narrowed(only or []), Store(results)

    from da_bench import runner, terminal
    from da_bench.tracking import Tracker

    logging.getLogger("da_core").setLevel(logging.WARNING)  # what each reader found is noise here
    runner.check(chosen, data)
    finished = []
    for result in runner.run_suite(chosen, data, device, Tracker.open(store, chosen.name, upload_reports)):
        print(terminal.line(result), file=sys.stderr)
        finished.append(result)
    terminal.print_tables(finished)
    launcher = "uv run " if "UV_RUN_RECURSION_DEPTH" in os.environ else ""
    where = "" if results == DEFAULT_FOLDER else f" --results {shlex.quote(str(results))}"
    print(f"Compare the runs in a browser: {launcher}da-bench ui{where}")
    return int(any(isinstance(outcome, Exception) for _, outcome in finished))


def list_() -> str:
    """List the embedded suites and the installed methods."""
    from da_bench.methods import method_names
    from da_bench.suite import embedded_suites, load_suite

    lines = []
    for suite in map(load_suite, embedded_suites()):
        lines.append(f"{suite.name}: {suite.description}")
        for item in suite.benchmarks:
            runs = len(item.tasks) * len(item.recipes) * len(item.seeds)
            lines.append(f"  {item.method} on {item.dataset}: {runs} runs ({', '.join(item.recipes)})")
    return "\n".join([*lines, f"methods: {', '.join(method_names())}"])


def ui(*, results: Path = DEFAULT_FOLDER, port: int = 5000) -> str:
    """Serve the MLflow UI for the store, to this machine only.

    Parameters
    ----------
    results
        The folder of the local store. MLFLOW_TRACKING_URI, if set, is used instead.
    port
        The port to listen on.
    """
    store = Store(results)
    if store.is_server:
        return "MLFLOW_TRACKING_URI names a server, which has its own UI: open that address in a browser."
    if not store.chosen and not store.database.exists():
        raise InputError(f"{results} holds no runs. Start with `da-bench run`, or give --results.")
    from da_bench.tracking import run_tables

    print("Open a suite's runs once the server has started. Ctrl-C stops it.")
    for name, page in run_tables(store).items():
        print(f"\n{name}: http://127.0.0.1:{port}/{page}", flush=True)
    # Through the environment, since a database address may hold a password.
    environment = os.environ | {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    words = [
        "-P",
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
        "--uvicorn-opts",
        "--log-level warning",
    ]
    return os.execve(sys.executable, [sys.executable, *words], environment)


def main(words: Sequence[str] | None = None) -> int:
    return cli.run(
        "da-bench",
        "Run adaptation methods on cross-domain tasks, and compare them.",
        [run, check, list_, ui, speed],
        words,
    )
