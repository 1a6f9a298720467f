"""`pick`, `verify` and the drift warning, on made-up detections: none of this needs detectron2."""

import json
import shutil
from dataclasses import replace

import irg_sfod
import numpy as np
import pytest
from da_core.adaptation import domain_of
from da_core.models.predictor import History
from irg_sfod import InputError, Options
from irg_sfod.boxes import Detections
from irg_sfod.commands import workflow
from irg_sfod.io.images import labelled_images, plain_images
from irg_sfod.io.predictions import write_results, write_table
from irg_sfod.io.rivals import Recorded
from irg_sfod.metrics import box_scores
from irg_sfod.synthetic import SIDE, write_domain
from PIL import Image

CLASSES = ("cross", "disc", "square")


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    """Synthetic images, each with a box."""
    data = labelled_images(write_domain(tmp_path_factory.mktemp("site"), 60, fog=False), ())
    for file, objects in zip(data.inputs.items, data.labels, strict=True):
        if not len(objects.labels):
            file.unlink()
    data = data.take(np.flatnonzero([len(objects.labels) for objects in data.labels]))
    return replace(data, inputs=plain_images(data.inputs.origin / "JPEGImages"))


def detector(truth, recall, seed=0):
    """It finds `recall` of the objects, and nothing else."""
    random, found = np.random.default_rng(seed), {}
    for name, objects in zip(truth.inputs.ids, truth.labels, strict=True):
        seen = objects[random.random(len(objects.labels)) < recall]
        found[name] = Detections(seen.corners, seen.labels, random.uniform(0.05, 1, len(seen.labels)))
    return Recorded(found, dict(zip(truth.inputs.ids, truth.inputs.items, strict=True)), CLASSES)


def score(model, truth):
    return box_scores(model.predict(truth.inputs).images, CLASSES, truth).headline


def yolo_line(label, corners, *more):
    return " ".join(
        map(str, [label, *(corners[:2] + corners[2:]) / 2 / SIDE, *(corners[2:] - corners[:2]) / SIDE, *more])
    )


def draw(sheet, truth, layout, done=None, names=CLASSES):
    """Label the first `done` images of a sheet, and export as tools do. Gives the truth about those."""
    files = sorted(sheet.glob("images/*.jpg"))
    rows = [truth.inputs.ids.index(file.name) for file in files[:done]]
    boxes = {file: [] for file in files} | {
        file: list(zip(truth.labels[row].labels.tolist(), truth.labels[row].corners, strict=True))
        for file, row in zip(files, rows, strict=False)
    }
    if layout == "coco":
        content = {
            "images": [{"id": file.stem, "file_name": file.name} for file in files],
            "categories": [{"id": label, "name": name} for label, name in enumerate(names)],
            "annotations": [
                {"image_id": file.stem, "category_id": label, "bbox": [*box[:2], *(box[2:] - box[:2])]}
                for file in files
                for label, box in boxes[file]
            ],
        }
        (sheet / f"{sheet.name}.json").write_text(json.dumps(content))
    elif layout == "voc":
        for file in files[:done]:
            shutil.copy(truth.inputs.origin.with_name("Annotations") / f"{file.stem}.xml", file.parent)
    else:
        (sheet / "classes.txt").write_text("\n".join(names))
        for file in files[: None if layout == "yolo with empty files" else done]:
            file.with_suffix(".txt").write_text("\n".join(yolo_line(*box) for box in boxes[file]))
    return truth.take(rows)


@pytest.fixture
def trial(truth, tmp_path):
    """The arguments that `pick` and `verify` share, with a sheet of 20 images in `cases`."""
    good, poor = detector(truth, 0.95), detector(truth, 0.3, 1)
    irg_sfod.pick(good, truth.inputs.origin, tmp_path / "cases", count=20, against=poor)
    return good, poor, truth.inputs.origin, tmp_path / "cases"


@pytest.mark.parametrize("layout", ["voc", "coco", "yolo", "yolo with empty files"])
def test_the_unfinished_part_of_a_sheet_is_left_out_and_counted(layout, trial, truth, caplog):
    good, poor, target, sheet = trial
    drawn = draw(sheet, truth, layout, done=14)
    found = irg_sfod.verify(good, target, labels=sheet, against=poor)
    assert (found.labels, found.measure, found.decision) == (14, "AP50", "better")
    assert found.gain == pytest.approx(score(good, drawn) - score(poor, drawn))
    assert "left out 6 images" in caplog.text


def test_an_image_is_empty_only_if_its_label_file_is(trial, truth, caplog):
    good, poor, target, sheet = trial
    draw(sheet, truth, "yolo")
    skipped, empty, *_ = sorted(sheet.glob("images/*.txt"))
    skipped.unlink()
    empty.write_text("")
    assert irg_sfod.verify(good, target, labels=sheet, against=poor).labels == 19
    assert "count as empty (1)" in caplog.text


def test_classes_match_in_any_case_and_a_strange_one_names_its_image(trial, truth):
    good, poor, target, sheet = trial
    drawn = draw(sheet, truth, "yolo", names=("Cross", "DISC", "square"))
    assert irg_sfod.verify(good, target, labels=sheet, against=poor).score[0] == pytest.approx(score(good, drawn))
    draw(sheet, truth, "yolo", names=("cross", "disk", "square"))
    with pytest.raises(InputError, match=r"\d{4}\.jpg: there is no class 'disk'"):
        irg_sfod.verify(good, target, labels=sheet, against=poor)


def test_rounds_add_up_apart_or_in_one_folder(trial, truth, tmp_path):
    good, poor, target, first = trial
    draw(first, truth, "coco")
    irg_sfod.pick(good, target, second := tmp_path / "more", count=100, labels=first, against=poor)
    draw(second, truth, "coco")
    apart = irg_sfod.verify(poor, target, labels=[first, second], against=good)
    shutil.copytree(second, first, dirs_exist_ok=True)
    assert irg_sfod.verify(poor, target, labels=first, against=good) == apart
    assert (apart.labels, apart.decision) == (len(truth), "worse")
    assert apart.gain_low == apart.gain_high == pytest.approx(score(poor, truth) - score(good, truth))


def yolo_predictions(folder, model, scores=True):
    """With class numbers of its own, and no file for an image with no detection."""
    (folder / "labels").mkdir(parents=True)
    (folder / "classes.txt").write_text("Square\ndisc\ncross\n")
    for name, found in model.found.items():
        rows = zip(found.labels, found.corners, found.scores, strict=True)
        if lines := [yolo_line(2 - label, box, *[value] * scores) for label, box, value in rows]:
            (folder / "labels" / name).with_suffix(".txt").write_text("\n".join(lines))
    return folder


@pytest.mark.parametrize("form", ["p.csv", "p.xlsx", "p.json", "yolo", "yolo/labels"])
def test_another_tools_files_are_the_same_rival_as_its_detections(form, trial, truth, tmp_path):
    good, poor, target, sheet = trial
    draw(sheet, truth, "yolo")
    for file in sheet.glob("images/*.jpg"):  # a labelling tool has saved them anew
        Image.open(file).resize((2 * SIDE, 2 * SIDE)).save(file)
    if form.startswith("yolo"):
        yolo_predictions(tmp_path / "yolo", poor)
    else:
        (write_results if form == "p.json" else write_table)(tmp_path / form, poor.predict(truth.inputs), truth.inputs)
    found = irg_sfod.verify(good, target, labels=sheet, against=tmp_path / form)
    drawn = truth.take([truth.inputs.ids.index(file.name) for file in sheet.glob("images/*.jpg")])
    assert found.gain == pytest.approx(score(good, drawn) - score(poor, drawn))


def test_numbers_in_coco_results_need_their_coco_file(truth, tmp_path):
    shutil.copytree(truth.inputs.origin, tmp_path / "all/images")
    draw(tmp_path / "all", truth, "coco")
    listing, good, poor = tmp_path / "all/all.json", detector(truth, 1), detector(truth, 0.5)
    results = [
        {"image_id": name[:-4], "category_id": int(label), "bbox": [*box[:2], *(box[2:] - box[:2])], "score": value}
        for name, found in poor.found.items()
        for box, label, value in zip(*vars(found).values(), strict=True)
    ]
    (file := tmp_path / "results.json").write_text(json.dumps(results))
    with pytest.raises(InputError, match="give the COCO file that lists these numbers"):
        irg_sfod.verify(good, truth.inputs.origin, labels=listing, against=file)
    listed = detector(replace(truth, inputs=plain_images(listing)), 1)
    assert irg_sfod.verify(listed, listing, labels=listing, against=file).gain == pytest.approx(
        100 - score(poor, truth)
    )


def test_yolo_predictions_that_would_be_scored_unfairly_are_refused(trial, tmp_path):
    good, poor, target, _ = trial
    folder = yolo_predictions(tmp_path / "yolo", poor, scores=False)
    with pytest.raises(InputError, match="save_conf=True"):
        irg_sfod.pick(good, target, against=folder)
    (folder / "classes.txt").unlink()
    with pytest.raises(InputError, match="classes have no names"):
        irg_sfod.pick(good, target, against=folder)


def test_predict_warns_of_fog_and_not_of_its_own_site(truth, tmp_path, caplog):
    home = labelled_images(write_domain(tmp_path / "home", 100, fog=False, seed=5), ())
    for fog in (False, True):
        new = labelled_images(write_domain(tmp_path / str(fog), 20, fog=fog, seed=6), ())
        with workflow.job("train", Options(), {}) as method:
            (model := detector(new, 1)).remember(History(domain_of(method, model, home)))
        irg_sfod.predict(model, new.inputs.origin)
        assert ("20 of 20 samples are unlike" in caplog.text) == ("unlike" in caplog.text) == fog


def test_a_class_that_the_labels_lack_keeps_the_gain_in_doubt(truth, tmp_path):
    """The new detector is a little better at two classes, and has lost the third."""
    old, new = detector(truth, 0.85), detector(truth, 1)
    new = replace(new, found={name: found[found.labels != 0] for name, found in new.found.items()})
    (tmp_path / "images").mkdir()
    for file, objects in zip(truth.inputs.items, truth.labels, strict=True):
        if 0 not in objects.labels:
            shutil.copy(file, tmp_path / "images")
    draw(tmp_path, truth, "voc")
    found = irg_sfod.verify(new, truth.inputs.origin, labels=tmp_path, against=old)
    assert found.gain > 0 > score(new, truth) - score(old, truth)
    assert found.decision == "undecided"
    assert found.more_labels > 0
    assert "cross (0)" in str(found)
