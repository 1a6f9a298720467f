import html
import re
import shlex
import shutil

import irg_sfod
import numpy as np
import pytest
from da_core.data import Labelled
from irg_sfod import InputError, Options
from irg_sfod.boxes import Detections, Objects
from irg_sfod.commands import main
from irg_sfod.default.learning import sparing

# The corrections and self-training are left out, so that the labels alone earn the gain.
ONLY_LABELS = {"contrast": False, "statistics": 0, "teaching": {"epochs": 0}, "survey": 16}


def draw(sheet, domain):
    for image in sheet.glob("images/**/*.jpg"):
        shutil.copy(domain / "Annotations" / f"{image.stem}.xml", image.parent)
    return sheet


def test_labels_teach_and_other_labels_prove_it_by_the_reports_commands(world, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    irg_sfod.export(world / "model", "mine")
    own, fog = {"weights": "mine/model_final.pth"}, world / "fog"
    irg_sfod.pick("mine/config.yaml", fog, "lessons", count=20, purpose="learn", **own)
    lessons, options = draw(tmp_path / "lessons", fog), Options(settings=ONLY_LABELS | {"learning": {"steps": 15}})
    report = irg_sfod.adapt("mine/config.yaml", fog, "taught", labels=lessons, options=options, **own)
    assert report.chosen == "learning from labels"
    assert "no record of its own site" in report.reason
    with pytest.raises(InputError, match="cannot verify"):
        irg_sfod.verify("taught", fog, labels=lessons)

    page = html.unescape((tmp_path / "taught/report.html").read_text("utf-8"))
    pick, verify = map(shlex.split, re.findall(r"irg-sfod ((?:pick|verify) [^<]*)", page))
    assert main(pick) == 0
    cases = draw(tmp_path / "cases", fog)
    assert not {file.name for file in cases.rglob("*.jpg")} & {file.name for file in lessons.rglob("*.jpg")}
    assert main(verify) == 0
    assert capsys.readouterr().out.startswith("better")
    kept, taught = (irg_sfod.load(name).weights for name in ("taught-verified", "taught"))
    np.testing.assert_equal(kept, taught)


@pytest.mark.parametrize(("rate", "verdict"), [(1e-5, "adapted"), (0.05, "unchanged")])
def test_a_wholly_labelled_target_is_learnt_unless_that_goes_wrong(rate, verdict, world):
    learning = {"epochs": 1, "steps": 3, "optimiser": {"rate": rate}}
    options = Options(settings={"learning": learning})
    assert irg_sfod.adapt(world / "model", world / "few", labels=world / "few", options=options).verdict == verdict


def test_a_class_that_nobody_drew_is_not_taught_as_background():
    drawn = Objects(np.array([[0.0, 0, 5, 5]]), np.array([0]), np.array([False]), np.array([False]))
    found = Detections(np.arange(12.0).reshape(3, 4), np.array([0, 1, 1]), np.array([0.9, 0.9, 0.06]))
    (objects,) = sparing(Labelled(None, [drawn], ("a", "b"), None), [found], 0.1).labels
    assert objects.corners.tolist() == [[0, 0, 5, 5], [4, 5, 6, 7]]
    assert objects.counted.tolist() == [True, False]
