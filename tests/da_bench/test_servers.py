"""With a real MLflow server and a real Ray cluster, both on loopback."""

import csv
import os
import secrets
import shutil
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
# The head does no work, so that the node that is lost is never the head.
CLUSTER = """
import pathlib, signal, time
from ray.cluster_utils import Cluster

cluster = Cluster()
cluster.add_node(node_ip_address="127.0.0.1", num_cpus=0, include_dashboard=False)
for _ in range(2):
    cluster.add_node(node_ip_address="127.0.0.1", num_cpus=1)
pathlib.Path("address").write_text(cluster.address)
while not pathlib.Path("grow").exists():  # as an autoscaler would, once a step waits
    time.sleep(0.1)
cluster.add_node(node_ip_address="127.0.0.1", num_cpus=1, memory=2**40)
signal.pause()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill(process):
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def node_of(number):
    return next(parent for parent in psutil.Process(number).parents() if parent.name() == "raylet")


@contextmanager
def running(words, **environment):
    with psutil.Popen(words, env=os.environ | environment) as process:
        try:
            yield
        finally:
            kill(process)


@pytest.fixture
def server(bench, monkeypatch, empty_database):
    port = free_port()
    shutil.copy(empty_database, "server.db")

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
        assert sent == {"report.json", "draws.json", "log.txt", "model.json", "weights.safetensors"}
        assert bench.run("--recipe", "remembers") == 0
        # By run, since a try that the server's end cut short may have left its files too.
        weights = {
            run.data.tags["recipe"]: len(list(Path("mlartifacts").glob(f"*/{run.info.run_id}/**/*.safetensors")))
            for run in bench.runs()
        }
        assert weights == {"default": 2, "waits": 2, "harms": 2, "remembers": 0}  # each with its source model
        assert bench.run("--seed", "1", "--recipe", "default", "--upload-reports") == 0
        assert {file.name for file in Path("mlartifacts").rglob("*.*")} >= sent | {"report.html", "patients.csv"}


def test_a_second_ui_gives_the_running_ones_links_with_any_new_suite(bench, capsys):
    bench.suite("")
    assert bench.run() == 0
    with running([sys.executable, "-m", "da_bench", "ui", "--port", str(port := free_port())]):
        bench.until(lambda: answers(port))
        assert main(["run", "--method", "toy", "--source", "data/home.npz", "--target", "data/away.npz"]) == 0
        assert main(["ui"]) == 0
        assert all(
            f"{suite}: http://127.0.0.1:{port}/#" in out
            for out in [capsys.readouterr().out]
            for suite in ("mine", "own")
        )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bench.until(lambda: main(["ui", "--port", str(taken.getsockname()[1])]) == 2)


def test_a_cluster_that_loses_a_node_and_gains_one_gives_the_table_of_a_serial_run(bench, monkeypatch):
    pytest.importorskip("ray")
    bench.suite(SUITE, "seeds = [1]")
    (gate := bench.folder / "gate").touch()
    assert bench.run("--results", "serial") == 0
    serial = table("serial")
    for file in (gate, gate.with_suffix(".pid")):
        file.unlink()

    # Even with its statistics off, a head node would report that they are off, and ask the clouds' metadata services
    # where it is. An empty address stops the one, and this file the other.
    (bench.folder / "ray_bootstrap_config.yaml").write_text("{}")
    private = {"HOME": str(bench.folder), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    private |= {"RAY_USAGE_STATS_REPORT_URL": ""}
    for name, value in (private | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}).items():
        monkeypatch.setenv(name, value)
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory() as short, running([sys.executable, "-c", CLUSTER], RAY_TMPDIR=short):
        address = bench.until(lambda: Path("address").exists() and Path("address").read_text(), 90)
        harness = bench.start("--ray-address", address)
        first = bench.waiting_worker()
        gate.with_suffix(".pid").unlink()
        kill(lost := node_of(first))
        assert node_of(bench.waiting_worker()) != lost
        gate.touch()
        assert harness.wait(400) == 0
        assert [run.info.status for run in bench.runs()] == ["FINISHED"] * 4
        assert table("da-bench-results") == serial

        bench.suite('recipes = ["large"]\nneeds.memory_gb = 900')
        waiting = bench.start("--ray-address", address, stderr=subprocess.PIPE, text=True)
        assert any("No node has 1 CPUs and 0 GPUs with 900 GB" in line for line in waiting.stderr)
        Path("grow").touch()
        assert waiting.wait(400) == 0
