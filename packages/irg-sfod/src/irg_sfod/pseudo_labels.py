"""Turning a teacher's detections into labels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from irg_sfod.boxes import Detections
from irg_sfod.recipes import Labels
from irg_sfod.views import UNSURE


def class_thresholds(found: Sequence[Detections], classes: int, settings: Labels) -> Tensor:
    """The score above which a detection of each class is an object.

    A class's scores add up to the number of its objects that the teacher expects, however rare or faint the class.
    The per-class rule passes the best `share` of that number.
    """
    thresholds = np.full(classes, settings.threshold)
    if settings.rule == "per-class":
        labels, scores = np.concatenate([d.labels for d in found]), np.concatenate([d.scores for d in found])
        for label in np.unique(labels):
            ranked = np.sort(scores[labels == label])[::-1]
            if passed := int(settings.share * ranked.sum()):
                thresholds[label] = np.nextafter(ranked[passed - 1], 0)
    return torch.tensor(thresholds, dtype=torch.float32)


def pseudo_labels(
    corners: Tensor, labels: Tensor, scores: Tensor, thresholds: Tensor, unsure: float
) -> tuple[Tensor, Tensor]:
    """The boxes to learn from and their labels: a class above its threshold, `UNSURE` from `unsure` up to it."""
    sure = scores > thresholds[labels]
    kept = sure | (scores > unsure)
    return corners[kept], labels.where(sure, UNSURE)[kept]
