"""Pseudo-labels that several views agree on, with a threshold for each class and regions that are left undecided."""

from collections.abc import Sequence

import numpy as np
from da_core.data import Array

from irg_sfod.boxes import UNSURE, Detections, overlaps
from irg_sfod.recipes import Labels


def joined(parts: Sequence[Detections]) -> Detections:
    return Detections(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def fused(views: Sequence[Detections]) -> Detections:
    """One box an object, where its views' boxes lie on average. A view that misses it gives it a score of zero."""
    corners, labels, scores = vars(joined(views)).values()
    owners = np.repeat(range(len(views)), list(map(len, views)))
    same, free = (overlaps(corners, corners) >= 0.5) & (labels[:, None] == labels), np.ones(len(labels), bool)
    order, groups = np.argsort(-scores, kind="stable"), []
    for best in order:
        if free[best]:
            near = order[(same[best] & free)[order]]
            groups.append(members := near[np.unique(owners[near], return_index=True)[1]])
            free[members] = False
    return Detections(
        np.reshape([np.average(corners[group], 0, scores[group]) for group in groups], (-1, 4)),
        np.array([labels[group[0]] for group in groups], int),
        np.array([scores[group].sum() / len(views) for group in groups]),
    )


def thresholds(found: Sequence[Detections], classes: int, settings: Labels) -> Array:
    """A class's scores add up to the number of its objects that the teacher expects, however rare or faint it is.

    Its threshold passes the best `share` of that number. Of a class with only a few, too many would be wrong, so
    none passes.
    """
    limits = np.full(classes, settings.threshold, float)
    labels, scores = np.concatenate([d.labels for d in found]), np.concatenate([d.scores for d in found])
    for label in range(classes) if settings.rule == "per-class" else ():
        ranked = np.sort(scores[labels == label])[::-1]
        passed = int(settings.share * ranked.sum())
        limits[label] = np.nextafter(ranked[passed - 1], 0) if passed >= settings.least else np.inf
    return limits


def pseudo_labels(found: Sequence[Detections], classes: int, settings: Labels) -> list[tuple[Array, Array]]:
    """For each image its boxes, with a class above that class's threshold, and `UNSURE` from `unsure` up to it."""
    limits = thresholds(found, classes, settings)
    kept = [image[image.scores > np.minimum(limits[image.labels], settings.unsure)] for image in found]
    return [(image.corners, np.where(image.scores > limits[image.labels], image.labels, UNSURE)) for image in kept]
