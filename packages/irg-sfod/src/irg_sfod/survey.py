"""What a detector does on unlabelled images: how much it finds, of which classes, and how steadily."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from da_core.data import Array

from irg_sfod.boxes import Detections, overlaps

SECOND_ZOOM = 0.8
# Signs of collapse, as a survey after teaching against the survey before it.
LEAST_KEPT, MOST_GROWTH, MOST_MIX_CHANGE = 0.5, 3, 1 / 3
# A class with fewer confirmed objects than this gives no evidence.
LEAST_CONFIRMED = 2
HALF_WEIGHT_AT = 20
AGREEMENT_NOISE = 0.02


@dataclass(frozen=True)
class Survey:
    """Objects per class, over all the images, as the mean of two views of each.

    `expected` adds up the scores. `confirmed` first multiplies each by the score of the same box in the other view.
    """

    expected: Array
    confirmed: Array

    @classmethod
    def of(cls, first: Sequence[Detections], second: Sequence[Detections], classes: int) -> Self:
        pairs = list(zip([*first, *second], [*second, *first], strict=True))
        labels = np.concatenate([found.labels for found, _ in pairs])
        scores = np.concatenate([found.scores for found, _ in pairs]) / 2
        echoes = np.concatenate([_echoes(*pair) for pair in pairs])
        return cls(np.bincount(labels, scores, classes), np.bincount(labels, scores * echoes, classes))

    @property
    def mix(self) -> Array:
        return self.expected / max(self.expected.sum(), 1e-9)

    @property
    def agreement(self) -> Array:
        """The confirmed share of each class; 0 for a class that is never found."""
        return self.confirmed / np.maximum(self.expected, 1e-9)


def agreements(surveys: Sequence[Survey]) -> Array:
    """One figure a survey, from 0 to 1.

    It is a mean over classes, as AP is, but a class seen only a few times counts for less. The weights are the same
    in all the surveys, so dropping a hard class cannot pay.
    """
    counts = np.max([survey.expected for survey in surveys], 0)
    weights = counts / (counts + HALF_WEIGHT_AT)
    return np.array([survey.agreement @ weights for survey in surveys]) / max(weights.sum(), 1e-9)


def lost_classes(before: Survey, after: Survey) -> Array:
    return (before.confirmed >= LEAST_CONFIRMED) & (after.confirmed < LEAST_KEPT * before.confirmed)


def no_less_steady(before: Survey, after: Survey) -> bool:
    """The test for new statistics, which learn nothing from the detector's answers and so need not prove a gain.

    They must prove one if a class thins out: that is right only if its detections had been mistakes.
    """
    earlier, later = agreements([before, after])
    margin = AGREEMENT_NOISE if lost_classes(before, after).any() else -AGREEMENT_NOISE
    return bool(later > max(earlier + margin, 0))


def collapse(before: Survey, after: Survey, classes: Sequence[str]) -> str | None:
    """What went wrong between two surveys, if anything did."""
    if not before.expected.any():
        return "the detector finds nothing in these images"
    growth = after.expected.sum() / before.expected.sum()
    if not LEAST_KEPT <= growth <= MOST_GROWTH:
        return f"detections per image went to {growth:.0%} of their number"
    if (lost := lost_classes(before, after)).any():
        return f"the class {classes[int(lost.argmax())]} lost most of its steady detections"
    if (moved := np.abs(after.mix - before.mix).sum() / 2) > MOST_MIX_CHANGE:
        return f"{moved:.0%} of the class mix moved"
    earlier, later = agreements([before, after])
    return None if later > earlier else "agreement between views did not rise"


def _echoes(found: Detections, other: Detections) -> Array:
    """For each detection, the best score that `other` gives a box of its class which overlaps it by half."""
    same = (overlaps(found.corners, other.corners) >= 0.5) & (found.labels[:, None] == other.labels)
    return (same * other.scores).max(1, initial=0)
