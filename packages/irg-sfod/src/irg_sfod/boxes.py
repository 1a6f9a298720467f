"""The boxes of one image. Corners are N × 4: x0, y0, x1, y1 in pixels of the upright image, from 0 to its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from da_core import InputError
from da_core.data import Array, Labelled, Unlabelled, require_one_spelling
from da_core.evaluation.task import Classification

UNSURE = -1
"""The label of a region that is neither an object nor background."""


class _Rows:
    """Arrays with one row a box."""

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Objects(_Rows):
    """What an image holds. `labels` are positions in a list of classes.

    A `difficult` object and a `crowd` region need not be found, and finding them is no mistake.
    """

    corners: Array
    labels: Array
    difficult: Array
    crowd: Array

    @property
    def counted(self) -> Array:
        return ~(self.difficult | self.crowd)


@dataclass(frozen=True)
class Detections(_Rows):
    """What a detector found. `labels` are positions in its classes."""

    corners: Array
    labels: Array
    scores: Array

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class BoxPredictions:
    """What `predict` returns: the detections in each image, in the order of `ids`."""

    ids: Sequence[str]
    images: Sequence[Detections]
    classes: Sequence[str]


Images = Unlabelled[list[Path]]
LabelledImages = Labelled[list[Path], list[Objects]]


def areas(corners: Array) -> Array:
    return (corners[:, 2:] - corners[:, :2]).prod(1)


def overlaps(found: Array, true: Array, crowd: Array | bool = False) -> Array:
    """Intersection over union, found × true. Against a crowd, the share of the found box that lies inside it."""
    sides = np.minimum(found[:, None, 2:], true[:, 2:]) - np.maximum(found[:, None, :2], true[:, :2])
    shared = sides.clip(0).prod(2)
    union = areas(found)[:, None] + np.where(crowd, 0, areas(true) - shared)
    return shared / np.maximum(union, 1e-12)


def class_called(name: str, classes: Sequence[str]) -> str | None:
    """The detector's class that a person or a tool means, in whatever letter case."""
    return Classification().class_called(name, classes)


def check_classes(detectors: Sequence[str], labelled: Sequence[str], origin: Path) -> None:
    """Refuse labelled data that evidently names its classes in another way than the detector."""
    require_one_spelling([*detectors, *labelled], origin)
    if detectors and labelled and not set(detectors) & set(labelled):
        raise InputError(
            f"{origin}: its classes ({', '.join(labelled[:4])}) include none of the detector's "
            f"({', '.join(detectors[:4])}). Name them alike."
        )
