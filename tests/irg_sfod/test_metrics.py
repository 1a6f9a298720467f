from pathlib import Path

import numpy as np
import pytest
from da_core import InputError
from da_core.data import Labelled, Unlabelled
from hypothesis import given
from hypothesis import strategies as st
from irg_sfod.boxes import Detections, Objects, check_classes
from irg_sfod.metrics import box_scores
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

A, B, C, NOWHERE = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [70, 70, 80, 80]


def objects(corners, labels=0, difficult=False, crowd=False):
    corners = np.array(corners, float).reshape(-1, 4)
    return Objects(corners, *(np.broadcast_to(part, len(corners)) for part in (labels, difficult, crowd)))


def found(corners, scores, labels=0):
    return Detections(np.array(corners, float).reshape(-1, 4), np.broadcast_to(labels, len(scores)), np.array(scores))


def truth(images, classes=("a",)):
    ids = [str(index) for index in range(len(images))]
    return Labelled(Unlabelled(Path("truth"), ids, ids), images, classes, np.arange(len(ids)))


def random_case(seed, crowds):
    """Objects on a grid, so that no detection can overlap two by half and VOC's matching equals COCO's."""
    random, images, detections = np.random.default_rng(seed), [], []
    for _ in range(8):
        cells = random.permutation(9)[: random.integers(7)]
        origins = np.stack(np.divmod(cells, 3), 1) * (15 if crowds else 100.0)
        corners = np.hstack([origins, origins + random.uniform(20, 60, origins.shape)])
        labels = random.integers(2, size=len(cells))
        images.append(objects(corners, labels, crowd=random.random(len(cells)) < crowds))
        rows = random.integers(max(len(cells), 1), size=2 * len(cells))
        guesses = np.vstack([corners[rows] + random.uniform(-7, 7, (len(rows), 4)), [NOWHERE]])
        detections.append(found(guesses, random.random(len(guesses)), np.append(labels[rows], 0)))
    return detections, truth(images, ("a", "b"))


def pycocotools_precision(detections, data):
    """Overlap × recall × class."""

    def entry(image, corners, label):
        size = corners[2:] - corners[:2]
        return {"image_id": image, "category_id": int(label), "bbox": [*corners[:2], *size], "area": size.prod()}

    boxes = [
        entry(image, corners, label) | {"iscrowd": int(crowd)}
        for image, o in enumerate(data.labels)
        for corners, label, crowd in zip(o.corners, o.labels, o.crowd, strict=True)
    ]
    known = COCO()
    known.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(data))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [box | {"id": number} for number, box in enumerate(boxes, 1)],
    }
    known.createIndex()
    results = [
        entry(image, corners, label) | {"score": score}
        for image, d in enumerate(detections)
        for corners, label, score in zip(d.corners, d.labels, d.scores, strict=True)
    ]
    evaluation = COCOeval(known, known.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    return 100 * evaluation.eval["precision"][..., 0, -1]


@given(st.integers(0, 1000))
def test_coco_ap_equals_pycocotools_among_crowds_and_overlapping_objects(seed):
    detections, data = random_case(seed, crowds=0.15)
    metrics = box_scores(detections, ["a", "b"], data).metrics
    assert [metrics["ap/a"], metrics["ap/b"]] == pytest.approx(pycocotools_precision(detections, data).mean((0, 1)))


@given(st.integers(0, 1000))
def test_both_ap50s_follow_the_precision_curve_of_pycocotools(seed):
    detections, data = random_case(seed, crowds=0)
    metrics, curve = box_scores(detections, ["a", "b"], data).metrics, pycocotools_precision(detections, data)[0]
    assert metrics["ap50"] == pytest.approx(curve.mean(), abs=1)
    assert metrics["ap50_11point"] == pytest.approx(curve[::10].mean())


def test_a_hand_worked_case():
    # Hit, repeat, hit, and C is never found: precision is 1 up to a recall of 1/3, then 2/3 up to 2/3.
    metrics = box_scores([found([A, A, B], [0.9, 0.8, 0.7])], ["a"], truth([objects([A, B, C])])).metrics
    assert metrics["ap50"] == pytest.approx(100 * (1 + 2 / 3) / 3)
    assert metrics["ap50_11point"] == pytest.approx(100 * (4 + 3 * 2 / 3) / 11)


def test_a_detection_in_an_empty_image_is_a_mistake():
    scores = box_scores([found([A], [0.5]), found([A], [0.9])], ["a"], truth([objects([A]), objects([])]))
    assert scores.headline == 50


def test_difficult_objects_and_crowds_neither_count_nor_cost():
    image = objects([A, B, C, [60, 60, 100, 100]], difficult=[False, True, True, False], crowd=[False] * 3 + [True])
    metrics = box_scores([found([B, NOWHERE, NOWHERE, A], [0.9, 0.8, 0.7, 0.1])], ["a"], truth([image])).metrics
    assert (metrics["ap50"], metrics["ap"]) == (100, 100)


def test_classes_match_by_name_and_only_those_present_are_averaged():
    data = truth([objects([A, B, C], [0, 1, 2])], ("cat", "dog", "emu", "absent"))
    metrics = box_scores([found([B, A, C], [0.9] * 3, [0, 1, 2])], ["dog", "cat", "fox"], data).metrics
    assert [metrics[f"ap50/{name}"] for name in ("cat", "dog", "emu")] == [100, 100, 0]
    assert metrics["ap50"] == pytest.approx(200 / 3)
    with pytest.raises(InputError, match="none of the detector's"):
        check_classes(["0", "1"], data.classes, Path())
    with pytest.raises(InputError, match="has the classes 'Dog' and 'dog'"):
        check_classes(["cat", "Dog"], data.classes, Path())


def test_no_detections_score_zero():
    assert set(box_scores([found([], [])], [], truth([objects([A])])).metrics.values()) == {0}


def test_a_bootstrap_draw_equals_scoring_the_drawn_images():
    detections, data = random_case(0, crowds=0.1)
    rows = np.array([0, 0, 3, 5, 5, 5, 6, 7])
    drawn = box_scores([detections[i] for i in rows], ["a", "b"], truth([data.labels[i] for i in rows], data.classes))
    assert box_scores(detections, ["a", "b"], data).resample(rows) == pytest.approx(drawn.headline)
