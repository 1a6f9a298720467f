"""Nothing is lost or done twice."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from da_bench.commands import main
from da_bench.run import worker
from da_bench.tracking.reading import PARENT

pytestmark = pytest.mark.filterwarnings("ignore::Warning:(mlflow|sqlalchemy|alembic|pydantic).*")

GATED = 'recipes = ["default", "waits"]\nrecipe_settings.waits.gate = "gate"'


def has_ended(number):
    try:
        return psutil.Process(number).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_only_a_change_of_settings_seed_data_or_code_makes_new_work(bench):
    bench.suite("")
    everything = ["adapt away default 0", "train home 0"]
    assert (bench.run(), bench.calls()) == (0, everything)
    os.utime("data/away.npz", (0, 0))
    assert (bench.run(), bench.calls(), len(bench.runs())) == (0, [], 1)

    bench.domain("away", 4)
    assert (bench.run(), bench.calls()) == (0, ["adapt away default 0"])
    assert (bench.run("--seed", "1"), bench.calls()) == (0, ["adapt away default 1", "train home 1"])
    bench.suite("settings.rate = 2")
    assert (bench.run(), bench.calls()) == (0, everything)
    bench.module.write_text(f"{bench.module.read_text()}\nEDITED = True\n")
    assert (bench.run(), bench.calls(), len(bench.runs())) == (0, everything, 5)

    shutil.rmtree("da-bench-results/work")
    assert (bench.run(), bench.calls(), len(bench.runs())) == (0, [], 5)


def test_a_file_that_changes_but_keeps_its_size_and_time_makes_new_work(bench):
    bench.suite("")
    for offset in (3, 4):
        bench.calls()
        bench.domain("away", offset)
        os.utime("data/away.npz", (1e9, 1e9))
        assert bench.run() == 0
    assert bench.calls() == ["adapt away default 0"]


@pytest.mark.parametrize("harm", ["*/*/done.json", "*/*/model/*.*", "**/*.*"])
def test_damaged_work_costs_only_time(bench, harm):
    bench.suite("")
    assert bench.run() == 0
    for file in Path("da-bench-results/work").glob(harm):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    bench.calls()
    assert (bench.run("--recipe", "other"), bench.calls()) == (0, ["adapt away other 0", "train home 0"])
    assert len({run.data.metrics["gain"] for run in bench.runs()}) == 1


def test_steps_that_need_a_gpu_each_get_one_to_themselves(bench, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    bench.suite('recipes = ["busy"]\nseeds = [0, 1, 2]\nneeds.gpus = 1')
    assert bench.run("--jobs", "3") == 0


def test_source_models_and_ceilings_are_shared_by_all_with_the_same_inputs(bench):
    bench.suite('layout = "classes"\npath = "data"\ntasks = [["home", "away"], ["far", "away"], ["home", "far"]]')
    assert bench.run("--data", ".", "--jobs", "2") == 0
    trained = [call.split()[1] for call in bench.calls() if call.startswith("train")]
    assert trained == ["far", "home", "train-0", "train-0", "train-1", "train-1", "train-2", "train-2"]
    assert all(run.data.metrics["supervised"] > 85 for run in bench.runs())


def test_a_results_folder_that_has_moved_goes_on_where_it_lies(bench):
    bench.suite('layout = "classes"\npath = "data"\ntasks = [["home", "away"]]')
    assert bench.run("--data", ".") == 0
    shutil.move("da-bench-results", "moved here")
    bench.calls()
    assert main(["report", "--results", "moved here"]) == 0
    assert bench.run("--data", ".", "--results", "moved here", "--seed", "0", "--seed", "1") == 0
    assert {call.split()[-1] for call in bench.calls()} == {"1"}
    assert len(list(bench.folder.glob("moved here/artifacts/*/artifacts/draws.json"))) == 2
    assert not (bench.folder / "da-bench-results").exists()


def test_seeds_nest_under_their_mean_as_they_arrive(bench):
    bench.suite("")
    assert (bench.run(), bench.runs("mean")) == (0, [])
    assert bench.run("--seed", "0", "--seed", "3", "--seed", "5") == 0
    (parent,), seeds = bench.runs("mean"), bench.runs()
    gains = [run.data.metrics["gain"] for run in seeds]
    assert len(set(gains)) == 3
    assert {run.data.tags[PARENT] for run in seeds} == {parent.info.run_id}
    assert parent.data.metrics["gain"] == pytest.approx(sum(gains) / 3, abs=1e-3)
    assert parent.data.metrics["gain_low"] < sum(gains) / 3 < parent.data.metrics["gain_high"]
    assert (parent.info.status, parent.data.tags["seeds"]) == ("FINISHED", "0 3 5")
    assert sorted(given.tags[0].value for given in seeds[0].inputs.dataset_inputs) == ["source", "target", "test"]


def test_the_mean_follows_a_seed_that_is_run_again_and_one_that_is_undone(bench):
    from mlflow.artifacts import load_text

    def mean():
        (parent,) = bench.runs("mean")
        children = [run for run in bench.runs() if run.data.tags.get(PARENT) == parent.info.run_id]
        assert all("adapted: The cut moved." in load_text(f"{run.info.artifact_uri}/log.txt") for run in children)
        assert parent.data.metrics["gain"] == pytest.approx(sum(r.data.metrics["gain"] for r in children) / 2, abs=1e-3)
        return parent.data.metrics["gain"]

    bench.suite("seeds = [0, 1]")
    assert bench.run() == 0
    first, code = mean(), bench.module.read_text()
    bench.module.write_text(code.replace("0.3 * options.seed", "50"))
    assert (bench.run("--seed", "1"), mean() < first - 10) == (0, True)
    bench.module.write_text(code)
    assert (bench.run("--seed", "1"), mean()) == (0, first)


@pytest.mark.slow
@pytest.mark.parametrize("module", ["numpy", "mlflow.entities", "da_bench.run.jobs"])
def test_ctrl_c_during_the_imports_prints_no_traceback(bench, module):
    bench.suite(GATED)
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    harness = bench.start(env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True)
    assert any(line.rpartition("|")[2].strip().startswith(module) for line in harness.stderr)
    os.killpg(harness.pid, signal.SIGINT)
    assert ("Traceback" in harness.stderr.read(), harness.wait(60)) == (False, 130)


def test_a_crash_a_hang_or_a_lack_of_memory_fails_one_run_alone(bench, monkeypatch, capsys):
    from mlflow.artifacts import load_text

    bench.suite('recipes = ["raises", "crashes", "default"]', 'recipes = ["swells"]\nneeds.memory_gb = 0.01')
    assert bench.run() == 1
    causes = {run.data.tags["recipe"]: run.data.tags.get("failure") for run in bench.runs()}
    assert causes["default"] is None
    assert causes["raises"] == "RuntimeError: a fault of the method"
    assert "memory ran out" in causes["crashes"]
    assert "limit of 0.01 GB" in causes["swells"]
    failed = next(run for run in bench.runs() if run.data.tags["recipe"] == "raises")
    assert failed.info.status == "FAILED"
    assert "Traceback" in load_text(f"{failed.info.artifact_uri}/log.txt")
    named = capsys.readouterr().err.partition("a fault of the method\n  Log: ")[2].splitlines()[0]
    assert "Traceback" in Path(named).read_text()

    bench.suite('recipes = ["hangs"]')
    assert bench.run("--minutes", "0.01") == 1
    assert "limit of 0.01 minutes" in bench.runs()[0].data.tags["failure"]
    monkeypatch.setattr(worker, "STALL_MINUTES", 0.01)
    assert bench.run() == 1
    assert "as hung" in bench.runs()[0].data.tags["failure"]
    assert len(bench.runs()) == 5


@pytest.mark.parametrize("sign", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_harness_that_is_stopped_leaves_no_worker_and_the_next_one_goes_on(bench, sign):
    bench.suite(GATED)
    harness = bench.start()
    number = bench.waiting_worker()
    harness.send_signal(sign)
    assert harness.wait(30) in (-signal.SIGKILL, 130)
    bench.until(lambda: has_ended(number))
    bench.calls()
    (bench.folder / "gate").touch()
    assert (bench.run(), bench.calls()) == (0, ["adapt away waits 0", "resume"])
    assert not list(bench.folder.rglob("checkpoints"))
    assert [run.info.status for run in bench.runs()] == ["FINISHED"] * 2


def test_a_run_that_was_half_logged_is_logged_once(bench, monkeypatch):
    from da_bench.tracking import outbox
    from mlflow import MlflowClient, MlflowException

    def refuse(*_):
        raise MlflowException("no route to https://me:secret@store")

    bench.suite("")
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "PATIENCE_SECONDS", 0)
        patch.setattr(MlflowClient, "log_artifacts", refuse)
        assert bench.run() == 1
    bench.calls()
    assert (bench.run(), bench.calls(), [run.info.status for run in bench.runs()]) == (0, [], ["FINISHED"])


def test_a_task_of_ones_own_without_target_labels_logs_the_verdict_and_evidence_alone(bench, capsys):
    bench.domain("new", 3, labelled=False)
    words = ["run", "--method", "toy", "--source", "data/home.npz", "--target", "data/new.npz"]
    assert main(words) == 0
    assert "adapted. The cut moved.\nNot scored" in capsys.readouterr().err
    assert main(words) == 0
    assert "adapted (done before)." in capsys.readouterr().err
    (run,) = bench.runs(suite="own")
    assert set(run.data.metrics) == {"check/moving/rows", "evidence/cut", "wall_seconds", "peak_memory_mb"}
    assert (run.data.tags["task"], run.data.tags["verdict"]) == ("home.npz→new.npz", "adapted")
    assert main(["report"]) == 0
    assert "not scored" in capsys.readouterr().out

    assert main([*words, "--test", "data/new.npz"]) == 1
    assert main([*words, "--test", "data/away.npz"]) == 0
    assert bench.runs(suite="own")[0].data.metrics["gain"] > 20
    assert len(bench.calls()) == 2


@pytest.mark.slow
def test_two_harnesses_on_a_new_store_both_finish_and_share_the_work(bench):
    shutil.rmtree("da-bench-results")
    bench.suite("seeds = [0, 1, 2]")
    assert [harness.wait(300) for harness in [bench.start(), bench.start()]] == [0, 0]
    assert [run.info.status for run in (*bench.runs(), *bench.runs("mean"))] == ["FINISHED"] * 4
    assert len(bench.calls()) == 6


@pytest.mark.slow
def test_killed_at_any_moment_each_run_finishes_exactly_once(bench):
    """Each kill follows a sign of progress, so that it lands in the work on a machine of any speed."""
    shutil.rmtree(results := bench.folder / "da-bench-results")
    bench.suite('seeds = [0, 1, 2]\nrecipes = ["default", "harms"]')
    # While the store is built, while a step runs, as one ends, and as a first and a second seed are logged.
    signs = [(".writing-*/*.db", 1), ("work/train/*/log.txt", 1), ("work/adapt/*/model", 1)]
    for pattern, count in [*signs, ("artifacts/*", 1), ("artifacts/*", 4)]:
        harness = bench.start()
        bench.until(lambda: len(list(results.glob(pattern))) >= count)  # noqa: B023
        harness.kill()
        assert harness.wait() == -signal.SIGKILL
    assert bench.run() == 0
    assert [run.info.status for run in bench.runs()] == ["FINISHED"] * 6
    assert [(run.info.status, run.data.tags["seeds"]) for run in bench.runs("mean")] == [("FINISHED", "0 1 2")] * 2


@pytest.mark.slow
def test_a_finished_suite_run_again_starts_no_worker_and_loads_no_torch(bench):
    bench.suite("")
    assert bench.run() == 0
    harness = bench.start(env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, stderr=subprocess.PIPE, text=True)
    imported = [line.rpartition("|")[2].strip() for line in harness.communicate()[1].splitlines()]
    assert (harness.returncode, imported.count("da_bench.run.jobs"), "torch" in imported) == (0, 1, False)
