"""The stream from files: stopping, following, bad images, and a grader of our own."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gues
import numpy as np
import pytest
from da_core.data.tables import plain
from gues import InputError, Options
from gues.commands import main
from gues.synthetic import Camera, write_fundi
from PIL import Image

GRADER = """
import os, signal
import numpy as np

calls = 0

def grade(images):
    global calls
    calls += 1
    if calls == int(os.environ.get("DIE_AT", 0)):
        os.kill(os.getpid(), signal.SIGKILL)
    severity = np.minimum((images[..., 1] > 130).mean((1, 2)) * 150, 4)
    return -((severity[:, None] - np.arange(5)) ** 2)
"""
ADAPT = ["adapt", "--model", "clinic_grader:grade", "--target", "eyes", "--out", "out"]
COMMAND = [sys.executable, "-c", "import sys; from gues.commands import main; sys.exit(main())", *ADAPT]


@pytest.fixture(scope="module")
def fundi(tmp_path_factory):
    return write_fundi(tmp_path_factory.mktemp("gues") / "eyes", 50, Camera())


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, fundi):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    shutil.copytree(fundi, "eyes")
    Path("clinic_grader.py").write_text(GRADER)


def rows(file="out/predictions.csv"):
    with Path(file).open(newline="", errors="surrogateescape") as text:
        return list(csv.reader(text))[1:]


def all_ids():
    return sorted(file.relative_to("eyes").as_posix() for file in Path("eyes").rglob("*.jpg"))


def test_killed_and_restarted_it_loses_and_repeats_no_image():
    for name in ("=sum,1.jpg", "'=a.jpg", "a\rb.jpg", " é 1.jpg", os.fsdecode(b"\xff.jpg")):
        shutil.copy("eyes/images/0000.jpg", Path("eyes", name))
    assert subprocess.run(COMMAND, env=os.environ | {"DIE_AT": "34"}).returncode == -signal.SIGKILL
    assert len(early := rows()) == 32
    with Path("out/predictions.csv").open("a") as file:
        file.write("images/00")
    assert main(ADAPT) == main(ADAPT) == 0
    assert rows()[:32] == early
    assert sorted(plain(row[0]) for row in rows()) == all_ids()
    assert json.loads(Path("out/report.json").read_text())["evidence"]["images"] == 55


def test_following_a_folder_takes_late_and_half_copied_images():
    def wait_for(count):
        deadline = time.monotonic() + 120
        while not Path("out/report.json").exists() or len(rows()) < count:
            assert running.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)

    whole = Path("eyes/images/0001.jpg").read_bytes()
    Path("eyes/half.jpg").write_bytes(whole[:2000])
    os.utime("eyes/half.jpg", (0, 0))
    with subprocess.Popen([*COMMAND, "--follow"]) as running:
        try:
            wait_for(50)
            with pytest.raises(InputError, match="another command"):
                gues.adapt("clinic_grader:grade", "eyes", "out")
            Path("eyes/half.jpg").write_bytes(whole), Path("eyes/late.jpg").write_bytes(whole)
            wait_for(52)
        finally:
            running.send_signal(signal.SIGINT)
    assert running.returncode == 0
    assert sorted(row[0] for row in rows()) == all_ids()
    assert json.loads(Path("out/report.json").read_text())["evidence"]["unreadable"] == []


def test_a_bad_image_is_reported_and_mixed_sizes_reach_the_grader_as_they_are(capsys):
    Path("eyes/<b>.png").write_text("not an image")
    Image.new("L", (300, 200), 90).save("eyes/wide.png")
    shapes = set()
    gues.adapt(lambda images: shapes.add(images.shape[1:]) or [1] * len(images), "eyes", "out")
    assert shapes == {(224, 224, 3), (200, 300, 3)}
    assert len(rows()) == 51
    assert "&lt;b&gt;.png" in Path("out/report.html").read_text()


def test_an_image_that_upsets_the_grader_or_has_a_foreign_format_is_reported():
    Image.new("RGB", (224, 224)).save("eyes/black.png"), Path("eyes/phone.HEIC").write_bytes(b"ftypheic")
    report = gues.adapt(lambda images: np.where(images.any((1, 2, 3)), 1, np.nan), "eyes", "out")
    assert sorted(report.evidence["unreadable"]) == ["black.png", "phone.HEIC"]
    assert sorted(row[0] for row in rows()) == all_ids()


def test_a_finished_row_without_its_line_end_is_kept():
    assert main(ADAPT) == 0
    whole = (file := Path("out/predictions.csv")).read_bytes()
    file.write_bytes(whole[:-1])
    assert main(ADAPT) == 0
    assert file.read_bytes() == whole


def test_only_the_same_command_continues_a_stream(capsys):
    assert main([*ADAPT, "--predictions", "p.csv"]) == 0
    before = Path("p.csv").read_bytes()
    for extra, message in ([], "same --predictions"), (["--seed", "1"], "its seed"), (["--size", "64"], "its options"):
        assert main([*ADAPT, *extra]) == 2
        assert message in capsys.readouterr().err
    assert main([*ADAPT[:-1], "other", "--predictions", "p.csv"]) == 2
    with pytest.raises(InputError, match="failed on"):
        gues.adapt(lambda images: 1 / 0, "eyes", "out", predictions="p.csv", options=Options(overwrite=True))
    assert Path("p.csv").read_bytes() == before
    assert main([*ADAPT, "--predictions", "p.csv", "--overwrite"]) == 0
    assert Path("p.csv").read_bytes() == before


def test_a_stored_function_is_imported_only_when_named(capsys):
    assert main(ADAPT) == 0
    del sys.modules["clinic_grader"]
    assert main(["evaluate", "out", "eyes"]) == 2
    assert "clinic_grader" not in sys.modules
    assert main(["evaluate", "out", "eyes", "--grader", "numpy:sum"]) == 2
    assert "not the grader" in capsys.readouterr().err
    assert main(["evaluate", "out", "eyes", "--grader", "clinic_grader:grade"]) == 0
    assert "sensitivity" in capsys.readouterr().out


def test_options_that_would_do_nothing_are_refused(capsys):
    assert main(ADAPT) == 0
    assert main(["evaluate", "out", "eyes", "--grader", "clinic_grader:grade", "--size", "64"]) == 2
    assert "knows its own" in capsys.readouterr().err
    assert main(["evaluate", "clinic_grader:grade", "eyes", "--grader", "numpy:sum"]) == 2
    assert "--grader goes with" in capsys.readouterr().err


def test_scores_by_hand_with_grades_in_words():
    for name, level in {
        "No_DR/a": 0,
        "No_DR/b": 2,
        "Mild/c": 1,
        "Severe/d": 3,
        "Moderate/e": 1,
        "ungradable/f": 4,
    }.items():
        (file := Path("words", f"{name}.png")).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), level).save(file)
    metrics = gues.evaluate(lambda images: images[:, 0, 0, 0], "words").metrics
    # The squared errors have the mean 1, and 2.44 by chance.
    expected = {"accuracy": 60, "kappa": 59.016, "accuracy_and_kappa": 59.508, "sensitivity": 50, "specificity": 66.667}
    assert metrics == pytest.approx(expected | {"images": 5}, abs=1e-3)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_trained_grader_answers_alike_from_files_and_as_a_black_box(recipe, tiny_encoder):
    settings = {"encoder": {"name": str(tiny_encoder), "size": 32}}
    settings |= {"finetuning": {"epochs": 2, "warm_up": 1, "batch": 25}} if recipe == "paper" else {}
    gues.train("eyes", "model", options=Options(recipe=recipe, settings=settings))
    gues.predict("model", "eyes", "source.csv")
    stream = gues.Gues("model", Options(settings={"regrading": {"warm_up": 64}}))
    from da_core.data.images import square_image

    scores = stream.step(np.stack([square_image(Path("eyes", row[0]), 32, "content") for row in rows("source.csv")]))
    np.testing.assert_allclose(scores, np.float64([row[2:] for row in rows("source.csv")]), atol=1e-3)


def test_tuning_keeps_the_statistics_of_a_backbone_that_never_saw_the_source(tiny_encoder):
    """On the source itself, the first batch is then answered as the grader answers it."""
    from da_core.data.images import square_image

    gues.train("eyes", "model", options=Options(settings={"encoder": {"name": str(tiny_encoder), "size": 32}}))
    images = np.stack([square_image(file, 32, "content") for file in sorted(Path("eyes/images").iterdir())])
    tuned = gues.Gues("model", Options(recipe="tent")).step(images)
    np.testing.assert_allclose(tuned, gues.Gues("model").predict(images), atol=1e-3)


def test_training_and_scoring_keep_to_their_splits(tiny_encoder):
    splits = ["train"] * 40 + ["test"] * 10
    lines = [f"eyes/images/{index:04}.jpg,{index % 2 + 2 * (index == 49)},{of}\n" for index, of in enumerate(splits)]
    Path("all.csv").write_text("image,grade,split\n" + "".join(lines))
    gues.train("all.csv", "model", options=Options(settings={"encoder": {"name": str(tiny_encoder), "size": 32}}))
    assert json.loads(Path("model/model.json").read_text())["classes"] == ["0", "1"]
    assert gues.evaluate(lambda images: [0] * len(images), "all.csv").metrics["images"] == 10


def test_a_sixth_grade_is_not_trained_on_by_mistake():
    Path("ddr.txt").write_text("".join(f"eyes/images/{index:04}.jpg {index % 6}\n" for index in range(50)))
    with pytest.raises(InputError, match="grade 5"):
        gues.train("ddr.txt", "model")


def test_edited_images_are_saved_and_are_what_the_grader_saw():
    seen = []
    options = Options(recipe="fixed-map")
    gues.adapt(lambda x: seen.extend(x) or [0] * len(x), "eyes", "out", images="edited", options=options)
    del seen[50:]  # the probe's drawings
    assert np.array_equal(seen, [Image.open(f"edited/{row[0]}.png") for row in rows()])
    with pytest.raises(InputError, match="lies in the target"):
        gues.adapt("clinic_grader:grade", "eyes", "other", images="eyes/edited", options=options)
