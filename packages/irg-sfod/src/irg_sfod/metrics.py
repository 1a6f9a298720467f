"""Average precision by the rules of PASCAL VOC and of COCO. Classes match by name, never by position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.evaluation.scores import Scores

from irg_sfod.boxes import Detections, LabelledImages, Objects, overlaps

HIT, MISS, IGNORED = 1, 0, -1
RECALLS = np.linspace(0, 1, 101)
COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)
COCO_MOST_DETECTIONS = 100


def box_scores(found: Sequence[Detections], classes: Sequence[str], truth: LabelledImages) -> Scores:
    """AP50 (all-point), AP50 (11-point) and COCO's AP: the means over the classes that have objects, then each class.

    `found` has one entry for each image of `truth`. A class that the detector lacks scores 0.
    """
    voc, coco = {}, {}
    for label, name in enumerate(truth.classes):
        objects = [image[image.labels == label] for image in truth.labels]
        if any(image.counted.any() for image in objects):
            own = [image[image.labels == (classes.index(name) if name in classes else -1)] for image in found]
            voc[name], coco[name] = Ranking.of(own, objects, voc_outcomes), Ranking.of(own, objects, coco_outcomes)
    if not voc:
        raise InputError(f"{truth.inputs.origin}: holds no box to score against. Give labelled images.")
    tables = {
        "ap50": {name: ranking.average_precision() for name, ranking in voc.items()},
        "ap50_11point": {name: ranking.average_precision(RECALLS[::10]) for name, ranking in voc.items()},
        "ap": {name: ranking.average_precision(RECALLS) for name, ranking in coco.items()},
    }
    metrics = {metric: float(np.mean(list(table.values()))) for metric, table in tables.items()}
    metrics |= {f"{metric}/{name}": value for metric, table in tables.items() for name, value in table.items()}

    def resample(rows: Array) -> float:
        copies = np.bincount(rows, minlength=len(truth))
        values = [ranking.average_precision(copies=copies) for ranking in voc.values() if copies @ ranking.objects]
        return float(np.mean(values)) if values else np.nan

    return Scores(metrics, truth.groups, resample)


@dataclass(frozen=True)
class Ranking:
    """One class's detections, best first: their `outcomes` (a row for each overlap demanded) and their `images`.

    `objects` counts what each image holds.
    """

    outcomes: Array
    images: Array
    objects: Array

    @classmethod
    def of(
        cls, found: Sequence[Detections], objects: Sequence[Objects], judge: Callable[[Detections, Objects], Array]
    ) -> Self:
        found = [image[np.argsort(-image.scores, kind="stable")] for image in found]
        outcomes = np.concatenate([judge(*pair) for pair in zip(found, objects, strict=True)], 1)
        images = np.repeat(np.arange(len(found)), [len(image) for image in found])
        order = np.argsort(-np.concatenate([image.scores for image in found]), kind="stable")
        return cls(outcomes[:, order], images[order], np.array([image.counted.sum() for image in objects]))

    def average_precision(self, recalls: Array | None = None, copies: Array | None = None) -> float:
        """The area under the precision envelope, or its mean at the given recalls. Images count `copies` times."""
        copies = np.ones_like(self.objects) if copies is None else copies
        values = []
        for row in self.outcomes:
            hits, tried = (np.cumsum(copies[self.images] * which) for which in (row == HIT, row != IGNORED))
            recall = hits / (copies @ self.objects)
            envelope = np.maximum.accumulate((hits / np.maximum(tried, 1))[::-1])[::-1]
            if recalls is not None:
                values.append(np.append(envelope, 0)[np.searchsorted(recall, recalls)].mean())
            else:
                values.append(envelope @ np.diff(recall, prepend=0))
        return 100 * float(np.mean(values))


def voc_outcomes(found: Detections, objects: Objects) -> Array:
    """1 × detections. Each claims the object that it overlaps most, by half or more; a second claim is a miss."""
    outcomes = np.full(len(found), MISS)
    if len(objects.labels):
        overlap = overlaps(found.corners, objects.corners, objects.crowd)
        outcomes[(overlap[:, objects.crowd] >= 0.5).any(1)] = IGNORED
        overlap[:, objects.crowd] = 0
        claimants = np.flatnonzero(overlap.max(1) >= 0.5)
        claimed = overlap[claimants].argmax(1)
        outcomes[claimants[np.unique(claimed, return_index=True)[1]]] = HIT
        outcomes[claimants[objects.difficult[claimed]]] = IGNORED
    return outcomes[None]


def coco_outcomes(found: Detections, objects: Objects) -> Array:
    """10 × detections. Each takes the best object still free, preferring one that counts; a crowd stays free."""
    outcomes = np.full((len(COCO_OVERLAPS), len(found)), MISS)
    outcomes[:, COCO_MOST_DETECTIONS:] = IGNORED
    overlap = overlaps(found.corners[:COCO_MOST_DETECTIONS], objects.corners, objects.crowd)
    free, counted = np.ones((len(COCO_OVERLAPS), len(objects.labels)), bool), objects.counted
    for index in np.flatnonzero((overlap >= COCO_OVERLAPS[0]).any(1)):
        merit = np.where(free & (overlap[index] >= COCO_OVERLAPS[:, None]), overlap[index] + counted, 0)
        levels = np.flatnonzero(merit.any(1))
        taken = merit[levels].argmax(1)
        outcomes[levels, index] = np.where(counted[taken], HIT, IGNORED)
        free[levels, taken] = objects.crowd[taken]
    return outcomes
