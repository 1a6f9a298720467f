"""Picking, verifying and learning, on drawings."""

import csv
import json
import shlex
import sys
from pathlib import Path

import gues
import numpy as np
import pytest
from da_core.report import read_report
from da_core.report.advice import next_steps
from gues import InputError, Options
from gues.commands import main
from gues.comparison import drawn_counts, evenly, interval, mean_scores
from gues.default.lesson import Lesson
from gues.grading import Grading
from PIL import Image
from scipy.special import log_softmax
from sklearn.metrics import cohen_kappa_score

GRADES, WORDS = np.arange(5.0), ("No DR", "mild", "Grade 2", "SEVERE", "4.0")
# It reads the grade from the black corners, and misses most disease.
GRADER = """
import numpy as np

def grade(images):
    return -((images[:, :1, 0, 0] / 3 - np.arange(5)) ** 2)
"""
NO_SPOTS = Options(settings={"regrading": {"spots": False}})


def score(true, said):
    return 50 * (np.mean(true == said) + cohen_kappa_score(true, said, weights="quadratic"))


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Image N has the grade N % 5."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("timid.py").write_text(GRADER)
    Path("site").mkdir()
    random = np.random.default_rng(0)
    for index in range(70):
        pixels = random.integers(90, 110, (16, 16, 3), np.uint8)
        pixels[::15, ::15] = index % 5
        Image.fromarray(pixels).save(f"site/{index}.png")


def rows(file):
    with Path(file).open(newline="", encoding="utf-8-sig") as text:
        return list(csv.DictReader(text))


def grade_of(row):
    return int(Path(row["id"]).stem) % 5


def fill(sheet, first=None):
    table = [row | {"label": WORDS[grade_of(row)]} for row in rows(sheet)]
    table[0]["label"] = first or table[0]["label"]
    with Path(sheet).open("w", newline="") as text:
        writer = csv.DictWriter(text, table[0])
        writer.writeheader()
        writer.writerows(table)


def test_from_a_timid_grader_to_a_verified_one_by_the_reports_commands(site, caplog):
    adapt = ["adapt", "--model", "timid:grade", "--target", "site", "--out"]
    assert main([*adapt, "alone"]) == 0
    gues.pick("alone", "site", "lessons.csv", count=30, purpose="learn", grader="timid:grade")
    fill("lessons.csv", "Ungradable")
    with pytest.raises(InputError, match="differs in its labels"):
        gues.adapt("timid:grade", "site", "alone", labels="lessons.csv")
    assert main([*adapt, "taught", "--labels", "lessons.csv"]) == 0
    assert np.mean([int(row["label"]) == grade_of(row) for row in rows("taught/predictions.csv")]) > 0.7
    with pytest.raises(InputError, match="has learned from these labels"):
        gues.verify("taught", "site", labels="lessons.csv", grader="timid:grade")

    pick, verify = (shlex.split(step.command)[1:] for step in next_steps(read_report(Path("taught"))))
    assert main([*pick, "--count", "20"]) == 0
    assert not {row["id"] for row in rows("cases.csv")} & {row["id"] for row in rows("lessons.csv")}
    fill("cases.csv", "not gradable")
    assert main(verify) == 0
    assert read_report(Path("taught-verified")).verification.decision == "better"

    # The stream continues with its lesson, and the verified folder has it too.
    Image.open("site/4.png").rotate(90).save("site/74.png")
    assert main([*adapt, "taught", "--labels", "lessons.csv"]) == 0
    assert rows("taught/predictions.csv")[-1]["label"] == "4"
    caplog.clear()
    said = gues.predict("taught-verified", "site", "said.csv", grader="timid:grade")
    assert dict(zip(said.ids, said.labels, strict=True))["74.png"] == "4"
    assert "unlike" not in caplog.text
    gues.predict("taught-verified", np.full((8, 16, 16, 3), (4, 0, 250), np.uint8), grader="timid:grade")
    assert "8 of 8 samples are unlike" in caplog.text

    truth = {name: int(Path(name).stem) % 5 for name in said.ids}
    found = gues.verify("alone", "site", labels=truth, against="said.csv", grader="timid:grade")
    alone, true = gues.predict("alone", "site", grader="timid:grade"), np.array(list(truth.values()))
    exact = score(true, alone.labels.astype(int)) - score(true, said.labels.astype(int))
    assert [found.gain_low, found.gain_high] == pytest.approx([exact, exact])


def test_an_unreadable_image_does_not_stop_a_stream_that_learns(site):
    Path("site/torn.png").write_bytes(Path("site/0.png").read_bytes()[:200])
    Path("site/text.png").write_text("no image")
    labels = {f"{index}.png": index % 5 for index in range(30)}
    report = gues.adapt("timid:grade", "site", "out", labels=labels, options=NO_SPOTS)
    assert report.chosen == "learning from labels"
    assert sorted(report.evidence["unreadable"]) == ["text.png", "torn.png"]


def test_in_memory_it_learns_too_and_is_stored_with_its_lesson(site):
    labels = {f"{index}.png": index % 5 for index in range(30)}
    report = gues.adapt("timid:grade", "site", labels=labels, options=NO_SPOTS)
    assert report.chosen == "learning from labels"
    assert report.about["options"] == "--grader=timid:grade"
    gues.save(report.predictor, "saved")
    again = gues.load("saved", grader="timid:grade")
    assert len(again.history.learned) == 30
    assert np.allclose(gues.predict(again, "site").scores, gues.predict(report.predictor, "site").scores)


@pytest.mark.parametrize(
    ("labels", "recipe", "message"),
    [
        ({"0.png": 0, "1.png": 7}, "default", "row 2: there is no class '7'"),
        ({"0.png": 0, "1.png": "ungradable"}, "default", "fewer than two grades"),
        ({"0.png": 0, "1.png": 1}, "fixed-map", "cannot learn from labels"),
    ],
)
def test_labels_that_cannot_be_learned_leave_nothing(site, labels, recipe, message):
    with pytest.raises(InputError, match=message):
        gues.adapt("timid:grade", "site", "out", labels=labels, options=Options(recipe=recipe))
    assert not Path("out").exists()


def test_a_servers_report_names_it_without_its_password(site, monkeypatch):
    def answer(self, method, url, **options):
        rows = (-((np.array(options["json"]["inputs"])[:, :1, 0, 0] - GRADES) ** 2)).tolist()
        return type("Response", (), {"status": 200, "json": lambda: {"predictions": rows}})

    monkeypatch.setattr("urllib3.PoolManager.request", answer)
    gues.adapt("http://ann:secret@grader.invalid?key=secret", "site", "out", options=NO_SPOTS)
    text = Path("out/report.json").read_text()
    assert json.loads(text)["about"]["options"] == "--grader=http://grader.invalid/invocations"
    assert "secret" not in text + Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("classes", "label", "meant"),
    [
        ("0,1,2,3,4", "Moderate NPDR", "2"),
        ("0,1,2,3,4", "3 - severe", "3"),
        ("0,1,2,3,4", "2 - severe", None),
        ("0,1,2,3,4", "1-2", None),
        ("0,1,2,3,4", "-1", None),
        ("Mild,Moderate,No_DR,Proliferate_DR,Severe", "0", "No_DR"),
        ("Mild,Moderate,No_DR,Proliferate_DR,Severe", "PDR", "Proliferate_DR"),
        ("0_Mild,1_Moderate,2_No_DR", "0", None),
        ("0_Mild,1_Moderate,2_No_DR", "mild", "0_Mild"),
        ("grade1,grade2,grade3", "1", "grade1"),
        ("1,2,3,4,5", "mild", None),
        ("0,1", "mild", None),
        ("cat,dog", "bird", None),
    ],
)
def test_a_typed_grade_is_understood_unless_it_is_in_doubt(classes, label, meant):
    assert Grading().class_called(label, classes.split(",")) == meant


def answers(random, true, slope, bias=0):
    severity = slope * (true[:, None] + random.normal(0, 0.6, (len(true), 1))) + bias
    return log_softmax(-((severity - GRADES) ** 2) / 0.72, axis=1)[:, None].repeat(3, 1)


@pytest.mark.parametrize(("slope", "spot_noise", "least"), [(1, 99, -2), (0.4, 99, 20), (0, 0.5, 45)])
def test_a_lesson_spares_a_sound_grader_and_mends_a_biased_or_a_blind_one(slope, spot_noise, least):
    random = np.random.default_rng(0)
    true = random.integers(0, 5, 600)
    views, spots = answers(random, true, slope), random.normal(true[:, None], spot_noise, (600, 2))
    said = Lesson.fit(views, spots, true[:50], GRADES)(views, spots).argmax(1)
    assert score(true[50:], said[50:]) - score(true[50:], views[50:, 0].argmax(1)) > least


def test_the_interval_holds_the_true_gain():
    random, held = np.random.default_rng(0), []
    for _ in range(20):
        true = random.integers(0, 5, 300)
        after, before = (answers(random, true, slope)[:, 0].argmax(1) for slope in (1, 0.7))
        triples = np.c_[after, before, true]
        counts = drawn_counts(triples[:50], np.full(50, True), np.arange(50), triples[50:, :2], GRADES)
        _, low, high = interval(mean_scores(counts.sum(2), GRADES) - mean_scores(counts.sum(1), GRADES))
        held.append(low < score(true, after) - score(true, before) < high < low + 35)
    assert sum(held) >= 18


def test_even_picks_are_distinct_and_as_likely_as_their_weights():
    random, weights = np.random.default_rng(0), np.array([1, 1, 100, 2, 4])
    picks = np.array([evenly(weights, 3, random) for _ in range(500)])
    assert (np.diff(picks) > 0).all()
    assert np.bincount(picks.ravel()) / 500 == pytest.approx([0.25, 0.25, 1, 0.5, 1], abs=0.06)
