"""With a real MLflow server and a real Ray cluster, both on loopback."""

import csv
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from da_bench.commands import main

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::Warning:(mlflow|sqlalchemy|alembic|pydantic).*")]

SUITE = 'recipes = ["default", "waits", "harms"]\nrecipe_settings.waits.gate = "gate"'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(words, **environment):
    """Yields a function that kills the program and all that it has started."""
    process = psutil.Popen(words, env=os.environ | environment)

    def kill():
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
        process.wait()

    try:
        yield kill
    finally:
        kill()


@pytest.fixture
def server(bench, monkeypatch):
    port = free_port()

    @contextmanager
    def server():
        words = f"-m mlflow server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///server.db"
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        with running([sys.executable, *words.split(), "--uvicorn-opts", "--log-level warning"], **quiet):
            bench.until(lambda: answers(port))
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            yield

    return server


def table(results):
    assert main(["report", "--results", results]) == 0
    with Path(results, "reports/mine/report.csv").open(encoding="utf-8-sig") as file:
        return [row | {"wall_seconds": None} for row in csv.DictReader(file)]


def test_a_server_that_is_down_for_a_while_loses_no_result_and_gets_no_picture(bench, server):
    bench.suite(SUITE)
    with server():
        harness = bench.start(stderr=subprocess.PIPE, text=True)
        bench.waiting_worker()
    (bench.folder / "gate").touch()
    assert any("wait on disk" in line for line in harness.stderr)
    with server():
        assert harness.wait(300) == 0
        assert [run.info.status for run in bench.runs()] == ["FINISHED"] * 3
        assert len(bench.calls()) == 4
        sent = {file.name for file in Path("mlartifacts").rglob("*.*")}
        assert sent == {"report.json", "draws.json", "model.json", "weights.safetensors"}
        assert bench.run("--seed", "1", "--recipe", "default", "--upload-reports") == 0
        assert {file.name for file in Path("mlartifacts").rglob("*.*")} == sent | {"report.html", "patients.csv"}


def test_two_nodes_of_which_one_is_lost_give_the_table_of_a_serial_run(bench, server):
    pytest.importorskip("ray")
    bench.suite(SUITE, 'seeds = [1, 2]\nrecipes = ["default", "harms"]')
    (gate := bench.folder / "gate").touch()
    assert bench.run("--results", "serial") == 0
    serial = table("serial")
    for file in (gate, gate.with_suffix(".pid")):
        file.unlink()

    # Without this file, a head node asks the clouds' metadata services where it is, even with its statistics off.
    (bench.folder / "ray_bootstrap_config.yaml").write_text("{}")
    private = {"HOME": str(bench.folder), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    start = [Path(sys.executable).with_name("ray"), "start", "--block", "--node-ip-address=127.0.0.1"]
    start += ["--disable-usage-stats", "--num-gpus=0", "--object-store-memory=100000000"]
    address = f"127.0.0.1:{(port := free_port())}"

    def node(name):
        return running([*start, f"--address={address}", "--num-cpus=2"], NODE=name, **private)

    # The head does no work, so that the node that is lost is never the head. Its sockets need a short path.
    with tempfile.TemporaryDirectory() as short, server():
        head = [*start, "--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={short}"]
        with running(head, **private):
            bench.until(lambda: answers(port))
            with node("a") as lose_a, node("b") as lose_b:
                bench.until(lambda: len(list(Path(short).glob("session_latest/sockets/raylet*"))) == 3)
                harness = bench.start("--ray-address", address)
                _, busy = bench.waiting_worker()
                {"a": lose_a, "b": lose_b}[busy]()
                gate.touch()
                assert harness.wait(400) == 0
                assert bench.waiting_worker()[1] != busy
        assert [run.info.status for run in bench.runs()] == ["FINISHED"] * 7
        assert table("da-bench-results") == serial
