import os
import subprocess
import sys
import time
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import irg_sfod
import numpy as np
import pandas as pd
import psutil
import pytest
from irg_sfod import InputError, Options, environment
from irg_sfod.synthetic import write_domain
from PIL import Image

MODEL = Path(__file__).parents[1] / "fixtures/irg-sfod/model"


def test_the_detection_tests_run_and_none_is_skipped(tmp_path):
    folder, results = Path(__file__).parent / "detection", tmp_path / "results.xml"
    command = [environment.interpreter(), "-m", "pytest", folder, f"--junitxml={results}"]
    with environment.lent_packages() as variables:
        run = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    suite = ET.parse(results).find("testsuite")
    assert int(suite.get("tests")) > 0
    assert suite.get("skipped") == "0"


def test_a_refusal_crosses_back_from_the_other_interpreter(tmp_path, capfd):
    with pytest.raises(InputError, match="abacus"):
        irg_sfod.predict(MODEL, MODEL.with_name("input.jpg"), tmp_path / "out", options=Options(device="abacus"))
    assert "Warning" not in capfd.readouterr().err


def test_images_in_memory_reach_the_other_interpreter():
    with Image.open(MODEL.with_name("input.jpg")) as image:
        found = irg_sfod.predict(irg_sfod.load(MODEL), [np.asarray(image)])
    expected = pd.read_csv(MODEL.with_name("expected.csv"))
    assert found.ids == ["0"]
    assert found.images[0].corners[:5] == pytest.approx(expected.iloc[:5, 3:].to_numpy(), abs=0.02)


def test_the_worker_ends_with_a_killed_command(tmp_path):
    """The stand-in job never ends by itself, and holds the pipe open for as long as its process lives."""
    (python := tmp_path / "python").write_text(
        f"#!{sys.executable}\nimport sys, time\nfrom irg_sfod import worker\ndel sys.argv[1:3]\n"
        "worker._run = lambda *_: print('working', flush=True) or time.sleep(60) or print('outlived')\nworker.serve()"
    )
    python.chmod(0o755)
    command = [sys.executable, "-c", "from irg_sfod import worker; worker.call('train')"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"IRG_SFOD_PYTHON": python}) as caller:
        assert caller.stdout.readline() == b"working\n"
        caller.kill()
        assert caller.stdout.read() == b""


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The prefixes that a stand-in for the download has built."""
    built = []

    def build(prefix):
        prefix.mkdir()
        time.sleep(0.1)
        built.append(prefix)

    monkeypatch.delenv("IRG_SFOD_PYTHON", raising=False)
    monkeypatch.setenv("IRG_SFOD_HOME", str(tmp_path))
    monkeypatch.setattr(environment, "has_detectron2", lambda: False)
    monkeypatch.setattr(environment, "_build", build)
    return built


def test_callers_at_the_same_time_share_one_build(builds):
    with ThreadPoolExecutor(3) as threads:
        found = set(threads.map(lambda _: environment.interpreter(), range(3)))
    assert found == {builds[0] / "bin" / "python"}
    assert len(builds) == 1


def test_a_build_for_a_cpu_is_not_reused_with_cuda(builds, monkeypatch):
    for cuda in ([], ["12"], []):
        monkeypatch.setattr(environment, "_cuda", cuda.copy)
        environment.interpreter()
    assert len(set(builds)) == len(builds) == 2


def test_an_interrupted_build_starts_afresh(builds):
    environment.interpreter()
    (builds[0] / "complete").rename(builds[0] / "torn")
    environment.interpreter()
    assert [entry.name for entry in builds[1].iterdir()] == ["complete"]


def test_nothing_is_built_for_a_user_who_has_detectron2(builds, monkeypatch):
    monkeypatch.setattr(environment, "has_detectron2", lambda: True)
    assert environment.interpreter() == Path(sys.executable)
    monkeypatch.setenv("IRG_SFOD_PYTHON", "/bin/sh")
    assert environment.interpreter() == Path("/bin/sh")
    assert not builds


@pytest.mark.parametrize(("python", "message"), [("missing", "not a program"), (sys.executable, "lacks detectron2")])
def test_a_named_interpreter_that_cannot_serve_is_reported(python, message, tmp_path, monkeypatch):
    if environment.has_detectron2() and python == sys.executable:
        python, message = tmp_path, "not a program"
    monkeypatch.setenv("IRG_SFOD_PYTHON", str(python))
    with pytest.raises(InputError, match=message):
        irg_sfod.export(MODEL, tmp_path / "out")


def test_slips_are_reported_before_anything_is_downloaded(builds, tmp_path):
    (tmp_path / "taken.csv").touch()
    with pytest.raises(InputError, match="no such file"):
        irg_sfod.train(tmp_path / "missing", tmp_path / "model")
    with pytest.raises(InputError, match="no recipe 'papre'"):
        irg_sfod.adapt(tmp_path, tmp_path, tmp_path / "model", options=Options(recipe="papre"))
    with pytest.raises(InputError, match="--overwrite"):
        irg_sfod.predict(MODEL, MODEL.with_name("input.jpg"), tmp_path / "taken.csv")
    (tmp_path / "classes.txt").touch()
    with pytest.raises(InputError, match="would replace the input"):
        irg_sfod.predict(tmp_path, tmp_path, tmp_path / "classes.txt", options=Options(overwrite=True))
    assert not builds


@pytest.mark.parametrize(
    ("verb", "paths", "message"),
    [
        ("train", ["empty"], "found no labelled boxes"),
        ("adapt", [MODEL, "empty"], "holds no file"),
        ("adapt", ["empty", "voc"], "not a model folder"),
        ("predict", [MODEL, "cut.jpg"], r"cut\.jpg"),
        ("predict", ["retina.yaml", "voc"], "Give a Faster R-CNN"),
        ("export", ["config.yaml"], "plain weights"),
    ],
)
def test_so_is_what_the_files_hold(verb, paths, message, builds, tmp_path):
    (tmp_path / "empty").mkdir()
    photo = write_domain(tmp_path / "voc", 1, fog=False) / "JPEGImages/0000.jpg"
    (tmp_path / "cut.jpg").write_bytes(photo.read_bytes()[:900])
    for name, text in {"retina.yaml": "MODEL: {META_ARCHITECTURE: RetinaNet}", "config.yaml": "VERSION: 2"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "model_final.pth").write_text("cut short")
    with pytest.raises(InputError, match=message):
        getattr(irg_sfod, verb)(*(tmp_path / path for path in paths), tmp_path / "out")
    assert not builds


def test_one_worker_serves_many_calls_until_a_setting_changes_or_it_idles(tmp_path, monkeypatch):
    from irg_sfod import worker

    (python := tmp_path / "python").write_text(
        f"#!{sys.executable}\nimport os, sys\nfrom irg_sfod import worker\ndel sys.argv[1:3]\n"
        "worker._run = lambda job, _: os._exit(3) if job == 'fail' else os.getpid()\nworker.serve()"
    )
    python.chmod(0o755)
    monkeypatch.setenv("IRG_SFOD_PYTHON", str(python))
    assert (first := worker.call("pid")) == worker.call("pid")
    with pytest.raises(RuntimeError, match="`fail` failed"):
        worker.call("fail")
    assert (second := worker.call("pid")) != first
    monkeypatch.setenv("DA_CACHE", str(tmp_path))
    monkeypatch.setattr(worker, "IDLE_SECONDS", 0)
    assert (third := worker.call("pid")) != second
    assert not psutil.wait_procs([p for p in psutil.Process().children() if p.pid == third], timeout=30)[1]
