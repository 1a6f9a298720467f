"""Checks of a detector: how much it finds, of which classes, and how well two views of an image agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from da_core import Check
from da_core.data import Array

from irg_sfod.boxes import Detections, overlaps
from irg_sfod.recipes import MOST_SKIPPED

if TYPE_CHECKING:
    from irg_sfod.faster_rcnn.detector import Detector

SECOND_ZOOM, LEAST_IMAGES = 0.8, 16
# A class with fewer confirmed objects than this gives no evidence.
LEAST_CONFIRMED = 2
LEAST_KEPT, HALF_WEIGHT_AT = 0.5, 20
AGREEMENT_NOISE, LEAST_RISE, FIT_NOISE = 0.02, 1e-4, 1
LEAST_GROWTH, RISE_WEIGHT, AT_HOME = 0.15, 5, 0.75
AGREEMENT = "the share of detections that return in a smaller view of the same image"


@dataclass(frozen=True)
class Agreement:
    """Objects per class, over all the images, as the mean of two views of each. `found` is from the first view.

    `expected` adds up the scores. `confirmed` first multiplies each by the score of the same box in the other view.
    """

    expected: Array
    confirmed: Array
    found: Sequence[Detections] = ()

    @classmethod
    def of(cls, first: Sequence[Detections], second: Sequence[Detections], classes: int) -> Self:
        pairs = list(zip([*first, *second], [*second, *first], strict=True))
        labels = np.concatenate([found.labels for found, _ in pairs])
        scores = np.concatenate([found.scores for found, _ in pairs]) / 2
        echoes = np.concatenate([_echoes(*pair) for pair in pairs])
        return cls(np.bincount(labels, scores, classes), np.bincount(labels, scores * echoes, classes), first)

    @classmethod
    def measured(cls, detector: "Detector", files: Sequence[Path]) -> Self:
        return cls.of(list(detector.detect(files)), list(detector.detect(files, SECOND_ZOOM)), len(detector.classes))

    @property
    def mix(self) -> Array:
        return self.expected / max(self.expected.sum(), 1e-9)

    @property
    def by_class(self) -> Array:
        """The confirmed share of each class; 0 for a class that is never found."""
        return self.confirmed / np.maximum(self.expected, 1e-9)


def overall(*detectors: Agreement) -> Array:
    """One figure a detector: a mean over classes, as AP is, in which a class seen only a few times counts for less.

    The weights are the same for all the detectors, so dropping a hard class cannot pay.
    """
    return np.array([detector.by_class for detector in detectors]) @ _weights(*detectors)


def enough_images(count: int) -> Check:
    objection = f"{count} images are too few to tell a gain from a loss. Give at least {LEAST_IMAGES}."
    return Check("images", "The number of target images", count, at_least=LEAST_IMAGES, objection=objection)


def few_skipped(share: float) -> Check:
    return Check("share of skipped steps", "The share of steps whose loss was not finite", share, at_most=MOST_SKIPPED)


def fits_labels(gain: float) -> Check:
    """The labels are few, so none is held out. This shows that learning went wrong, but not that it went well."""
    meaning = "The change in AP50 on the labelled images themselves, in points; new images gain less"
    objection = "It did worse on the very images that it had learnt."
    return Check("fit to the labels", meaning, gain, at_least=-FIT_NOISE, objection=objection)


def steadier(before: Agreement, after: Agreement) -> list[Check]:
    """A correction that learns nothing from the detector's answers must steady them, or find more at no such cost.

    A class may thin out only if they get steadier: that is right only if its detections had been mistakes.
    """
    earlier, later = overall(before, after)
    least = earlier + (AGREEMENT_NOISE if _kept(before, after).min() < LEAST_KEPT else -AGREEMENT_NOISE)
    objection = "Detections were no steadier with this correction."
    growth = np.log((after.confirmed + LEAST_CONFIRMED) / (before.confirmed + LEAST_CONFIRMED)) @ _weights(
        before, after
    )
    meaning = f"The growth of steady detections, or {RISE_WEIGHT} times the rise in agreement"
    benefit = max(growth, RISE_WEIGHT * (later - earlier))
    return [
        Check("agreement", AGREEMENT.capitalize(), later, at_least=max(least, LEAST_RISE), objection=objection),
        Check("benefit", meaning, benefit, at_least=LEAST_GROWTH, objection="It changed too little to be worth it."),
    ]


def not_helped(before: Agreement, after: Agreement) -> Array:
    """The classes that the detector found as steadily before, and no fewer of."""
    steady, many = before.by_class >= after.by_class, before.confirmed >= (1 - LEAST_GROWTH) * after.confirmed
    return np.flatnonzero(steady & many & (before.confirmed >= LEAST_CONFIRMED))


def unsteady(found: Agreement) -> Check:
    """For a detector with no record of its site, whose answers alone can show that it is not at home."""
    objection = "The detector is as steady here as one is at its own site, so there is no shift to correct."
    return Check("shift", AGREEMENT.capitalize(), overall(found)[0], at_most=AT_HOME, objection=objection)


def no_collapse(before: Agreement, after: Agreement, classes: Sequence[str], skipped: float) -> list[Check]:
    """The signs that self-training has fed on its own mistakes."""
    growth = after.expected.sum() / before.expected.sum() if before.expected.any() else None
    kept, moved = _kept(before, after), np.abs(after.mix - before.mix).sum() / 2
    rise = np.diff(overall(before, after))[0]
    count = "It finds nothing here." if growth is None else f"Detections went to {growth:.0%} of their number."
    lost = f"The class {classes[int(kept.argmin())]} lost most of its steady detections."
    mixed, flat = f"{moved:.0%} of the class mix moved.", "Agreement between views did not rise."
    return [
        few_skipped(skipped),
        Check("growth", "Detections now, for each one before", growth, at_least=LEAST_KEPT, at_most=3, objection=count),
        Check("weakest class", "The least share that any class kept", kept.min(), at_least=LEAST_KEPT, objection=lost),
        Check("class mix", "The share of the class mix that moved", moved, at_most=1 / 3, objection=mixed),
        Check("rise in agreement", f"The rise in {AGREEMENT}", rise, at_least=LEAST_RISE, objection=flat),
    ]


def _weights(*detectors: Agreement) -> Array:
    counts = np.max([detector.expected for detector in detectors], 0)
    weights = counts / (counts + HALF_WEIGHT_AT)
    return weights / max(weights.sum(), 1e-9)


def _kept(before: Agreement, after: Agreement) -> Array:
    """Each class's confirmed objects, as a share of those before."""
    return np.where(before.confirmed >= LEAST_CONFIRMED, after.confirmed / before.confirmed.clip(LEAST_CONFIRMED), 1)


def _echoes(found: Detections, other: Detections) -> Array:
    """For each detection, the best score that `other` gives a box of its class which overlaps it by half."""
    same = (overlaps(found.corners, other.corners) >= 0.5) & (found.labels[:, None] == other.labels)
    return (same * other.scores).max(1, initial=0)
