"""A stream that is continued after its images, its grader or its place have changed."""

import csv
import json
import os
import shutil
from pathlib import Path

import gues
import numpy as np
import pandas as pd
import pytest
from gues import Calling, InputError, Options, online
from PIL import Image


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("site").mkdir()


def bands(width=52):
    def grade(images):
        return np.minimum(images.mean((1, 2, 3)) // width, 4).astype(int)

    return grade


def photo(name, level, dtype=np.uint8):
    Image.fromarray(np.full((32, 32), level, dtype)).save(f"site/{name}.png")


def graded(grader=None, **keywords):
    gues.adapt(grader or bands(), "site", "out", **keywords)
    with Path("out/predictions.csv").open() as file:
        return [(Path(row["id"]).stem, int(row["label"])) for row in csv.DictReader(file)]


def test_new_contents_get_a_new_row_and_a_touched_file_does_not():
    photo("a", 10), photo("b", 60)
    first, (size, modified) = graded(), (Path("site/a.png").stat().st_size, Path("site/a.png").stat().st_mtime_ns)
    photo("a", 250), Path("site/b.png").touch()
    with Path("site/a.png").open("ab") as file:
        file.write(bytes(max(size - file.tell(), 0)))
    os.utime("site/a.png", ns=(modified, modified))
    assert graded() == graded() == [*first, ("a", 4)]
    photo("a", 10)
    assert graded() == [*first, ("a", 4), ("a", 0)]


def test_a_stream_of_format_1_continues_and_from_then_on_knows_its_images():
    photo("a", 10), photo("b", 60), photo("c", 110)
    first = graded()
    details = json.loads((file := Path("out/model.json")).read_text())
    for key in ("probe", "fit", "workbook", "holds_samples"):
        del details[key]
    file.write_text(json.dumps(details | {"format_version": 1})), Path("out/graded.jsonl").unlink()
    os.utime("out/predictions.csv", (1e9, 1e9)), os.utime("site/a.png", (0, 0)), os.utime("site/b.png", (0, 0))
    photo("c", 250)
    assert graded() == [*first, ("c", 4)]
    photo("a", 160), os.utime("site/a.png", (0, 0))
    assert graded() == [*first, ("c", 4), ("a", 3)]
    assert json.loads(file.read_text())["fit"] == "centre"
    with pytest.raises(InputError, match="answers otherwise"):
        graded(bands(40))


def test_another_grader_under_the_same_name_is_refused():
    photo("a", 10)
    first = graded()
    photo("b", 60)
    with pytest.raises(InputError, match="answers otherwise"):
        graded(bands(45))
    with pytest.raises(InputError, match="answers otherwise"):
        gues.predict("out", "site", "found.csv", grader=bands(45))
    assert graded() == [*first, ("b", 1)]
    assert sorted(graded(bands(70), options=Options(overwrite=True))) == [("a", 0), ("b", 0)]


def test_a_grader_that_changes_in_the_middle_of_a_run_stops_it(monkeypatch):
    monkeypatch.setattr(online, "PROBE_SECONDS", -1)
    photo("a", 10), photo("b", 60)
    with pytest.raises(InputError, match="answers otherwise"):
        graded(lambda x: bands(30 if Path("out").exists() else 52)(x), options=Options(settings={"batch": 1}))
    assert len(pd.read_csv("out/predictions.csv")) == 1


def test_a_grader_that_answers_at_random_or_refuses_drawings_continues():
    random = np.random.default_rng(0)

    def grade(images):
        assert images.mean() < 150
        return random.normal(size=(len(images), 5))

    photo("a", 10), graded(grade), photo("b", 60)
    assert [name for name, _ in graded(grade)] == ["a", "b"]


def test_deep_images_share_one_white_in_any_order_and_across_runs(caplog):
    photo("dark", 3000, np.uint16), photo("light", 60000, np.uint16), photo("widened", 12 * 257, np.uint16)
    photo("plain", 12)
    assert dict(graded()) == {"light": 4, "widened": 0, "plain": 0}
    assert "dark.png" in caplog.text
    Path("site/light.png").unlink(), Path("site/widened.png").unlink()
    assert "dark" not in dict(graded())


def test_a_workbook_holds_every_row_as_text():
    photo("=1+1", 10)
    graded(predictions="found.xlsx"), photo("b", 250), graded(predictions="found.xlsx")
    found = pd.read_excel("found.xlsx")
    assert (list(found["id"]), list(found["score_4"])) == (["=1+1.png", "b.png"], [0, 1])
    Path("mine.xlsx").write_text("mine")
    with pytest.raises(InputError, match="workbook"):
        graded(predictions="mine.xlsx")


def test_a_stream_moves_with_its_images(monkeypatch):
    photo("a", 10), graded(), photo("b", 60)
    Path("moved").mkdir(), shutil.move("site", "moved"), shutil.move("out", "moved")
    monkeypatch.chdir("moved")
    assert graded() == [("a", 0), ("b", 1)]


def test_the_side_of_a_wide_image_reaches_the_grader_and_black_margins_do_not():
    for name, side in {"lit": 250, "black": 0}.items():
        pixels = np.full((32, 96), side, np.uint8)
        pixels[:, 32:64] = 60
        Image.fromarray(pixels).save(f"site/{name}.png")
    assert dict(graded(calling=Calling(size=16))) == {"lit": 3, "black": 1}


def test_only_answers_about_single_images_mark_a_folder_as_holding_samples():
    photo("a", 10)
    for recipe, holds in {"default": True, "fixed-map": False}.items():
        graded(options=Options(recipe=recipe, overwrite=True))
        assert json.loads(Path("out/model.json").read_text())["holds_samples"] is holds
