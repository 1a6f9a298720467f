import json
import subprocess
import sys

import numpy as np
import pytest
from da_core import InputError, Options, Report
from da_core.report import Section, read_report
from da_core.settings import Settings, resolve
from da_core.storage.model_folder import StoredModel, vacant_for_model
from da_core.storage.outputs import staged


def model(value):
    return StoredModel("demo", {"classes": ["a"]}, {"w": np.full((2, 3), value).T})


def test_a_failed_write_leaves_the_old_model_whole(tmp_path):
    model(1).save(tmp_path / "m")
    with pytest.raises(OSError, match="full"), model(2).saving(tmp_path / "m"):
        raise OSError("disk full")
    np.testing.assert_array_equal(StoredModel.load(tmp_path / "m", "demo").weights["w"], np.ones((3, 2)))
    assert [entry.name for entry in tmp_path.iterdir()] == ["m"]


def test_replacing_a_model_must_be_asked_for_and_keeps_the_users_files(tmp_path):
    model(1).save(out := tmp_path / "m", Report("adapted", "Because."))
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        vacant_for_model(out, overwrite=False)
    model(2).save(vacant_for_model(out, overwrite=True))
    assert sorted(entry.name for entry in out.iterdir()) == ["model.json", "notes.txt", "weights.safetensors"]
    assert StoredModel.load(out, "demo").weights["w"].max() == 2


def test_no_file_of_a_replaced_model_outlives_it(tmp_path):
    with model(1).saving(out := tmp_path / "m") as folder:
        (folder / "findings.csv").touch()
    (out / "mine.csv").touch()
    StoredModel("other", {}, {}).save(out)
    assert sorted(entry.name for entry in out.iterdir()) == ["mine.csv", "model.json", "weights.safetensors"]


KILLED = """
import os, sys
from pathlib import Path
from da_core.storage.outputs import staged

for point in range(1, 100):
    (out := Path(sys.argv[1], str(point), "out")).mkdir(parents=True)
    for name in ("a", "b", "notes"):
        (out / name).write_text("old")
    if not os.fork():
        calls = iter(range(point - 1, -1, -1))
        with staged(out) as new:
            new.mkdir()
            for name in ("a", "b"):
                (new / name).write_text("new")
            sys.addaudithook(lambda event, _: event.startswith(("os.", "shutil.")) and not next(calls) and os._exit(9))
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux swaps folders in one step")
def test_a_kill_at_any_step_leaves_the_old_folder_or_the_new_with_the_users_files(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=True)
    left = {tuple((run / "out" / name).read_text() for name in ("a", "b", "notes")) for run in tmp_path.iterdir()}
    assert left == {("old", "old", "old"), ("new", "new", "old")}


def test_replacing_a_folder_keeps_other_files_at_any_depth(tmp_path):
    for name in ("first", "second"):
        with staged(tmp_path / "out") as folder:
            (folder / "deep").mkdir(parents=True)
            (folder / "deep" / name).touch()
    assert sorted(file.name for file in tmp_path.glob("out/deep/*")) == ["first", "second"]


@pytest.mark.parametrize(("change", "cause"), [({"format_version": 99}, "Upgrade"), ({"method": "other"}, "of other")])
def test_foreign_models_are_refused(tmp_path, change, cause):
    model(1).save(tmp_path / "m")
    file = tmp_path / "m" / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        StoredModel.load(tmp_path / "m", "demo")


def test_users_text_stays_text_in_the_report(tmp_path):
    text = "<script>alert(1)</script>"
    Report("unchanged", text, {"p": 0.5}, [Section(text, text, table=[{text: text}])]).write(tmp_path, text)
    assert "<script>" not in (tmp_path / "report.html").read_text("utf-8")
    assert read_report(tmp_path) == Report("unchanged", text, {"p": 0.5})


class Stage(Settings):
    steps: int = 1
    rate: float = 0.1


class Recipe(Settings):
    stage: Stage = Stage()


def test_a_config_file_changes_only_what_it_names(tmp_path):
    recipes, config = {"default": Recipe(stage=Stage(rate=0.5))}, tmp_path / "c.toml"
    config.write_text("\ufeff[stage]\nsteps = 7\n", "utf-8")
    assert resolve(recipes, Options(config=config)).stage == Stage(steps=7, rate=0.5)
    config.write_text("[stage]\nstep = 7\n")
    with pytest.raises(InputError, match=r"c\.toml: stage\.step: no such setting"):
        resolve(recipes, Options(config=config))
