"""Where training steps are spent: on crops when objects are small, and more often on rare classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from da_core.data import Array
from da_core.data.images import upright_size
from da_core.training.loading import readers
from torch import Tensor

from irg_sfod.boxes import UNSURE, LabelledImages
from irg_sfod.faster_rcnn.augmentation import StrongView, Targets, flips, mirrored
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.recipes import Views

LEAST_CROP, CROPS_AN_IMAGE, ON_OBJECTS, ROOM = 192, 2, 0.75, 1.4


def crop_side(corners: Array, labels: Array, pixels: float) -> int | None:
    """A square that holds all but the longest boxes of every class, if it is under half of an image's `pixels`."""
    if not len(labels):
        return None
    side = max(32 * int(np.ceil(ROOM * largest((corners[:, 2:] - corners[:, :2]).max(1), labels) / 32)), LEAST_CROP)
    return side if side**2 < pixels / 2 else None


def largest(sizes: Array, labels: Array) -> float:
    """By class, so that a rare one counts too; but not its odd twentieth."""
    return max(float(np.quantile(sizes[labels == label], 0.95)) for label in np.unique(labels))


class Example(NamedTuple):
    view: StrongView
    targets: Targets


@dataclass(frozen=True)
class Examples:
    """Images with boxes in their files' own pixels, and labels that may be `UNSURE`."""

    detector: Detector
    files: Sequence[Path]
    boxes: Sequence[tuple[Array, Array]]
    views: Views

    @classmethod
    def of(cls, detector: Detector, data: LabelledImages, views: Views) -> Self:
        boxes = [(objects.corners, np.where(objects.counted, objects.labels, UNSURE)) for objects in data.labels]
        return cls(detector, data.inputs.items, boxes, views)

    @cached_property
    def side(self) -> int | None:
        """Of a crop, or None for whole images."""
        if not self.views.crop:
            return None
        sizes = np.array([upright_size(file) for file in self.files])
        scales = np.array([self.detector.scale(size) for size in sizes.tolist()])
        corners = np.concatenate([scale * boxes for scale, (boxes, _) in zip(scales, self.boxes, strict=True)])
        labels = np.concatenate([labels for _, labels in self.boxes])
        return crop_side(corners[labels >= 0], labels[labels >= 0], float(np.median(sizes.prod(1) * scales**2)))

    def draw(self, count: int) -> list[int]:
        """Random rows. An image with a class that few images have is likelier, by the root of its rarity."""
        return torch.multinomial(self._chances, count, replacement=True).tolist()

    def batch(self, rows: Sequence[int]) -> list[Example]:
        """The images at `rows`; or crops, most of them around an object from anywhere in the data."""
        wanted: list[tuple[int, int | None]] = [(row, None) for row in rows]
        if self.side:
            places, cumulative = self._objects
            drawn = places[torch.searchsorted(cumulative, torch.rand(CROPS_AN_IMAGE * len(rows), dtype=torch.double))]
            wanted = [
                place if torch.rand(()) < ON_OBJECTS else other for place, other in zip(drawn.tolist(), cycle(wanted))
            ]
        images = readers().map(self.detector.read, [self.files[row] for row, _ in wanted])
        return [self._example(pixels, *place) for pixels, place in zip(images, wanted, strict=True)]

    @cached_property
    def _chances(self) -> Tensor:
        present = np.array([np.isin(range(len(self.detector.classes)), labels) for _, labels in self.boxes])
        return torch.tensor((present * present.mean(0).clip(1e-9) ** -0.5).max(1).clip(1))

    @cached_property
    def _objects(self) -> tuple[Tensor, Tensor]:
        """Each one's image and place in it, and their added chances. A class's chance is the root of its count."""
        places = [(row, index) for row, (_, labels) in enumerate(self.boxes) for index in np.flatnonzero(labels >= 0)]
        labels = np.array([self.boxes[row][1][index] for row, index in places])
        cumulative = torch.tensor(np.bincount(labels)[labels] ** -0.5).cumsum(0)
        return torch.tensor(places), cumulative / cumulative[-1]

    def _example(self, pixels: Tensor, row: int, focus: int | None) -> Example:
        (corners, labels), (width, height) = self.boxes[row], upright_size(self.files[row])
        scaled = torch.tensor(corners * ([pixels.shape[2] / width, pixels.shape[1] / height] * 2)).float()
        if flips(self.views):
            pixels, scaled = mirrored(pixels, scaled)
        view = StrongView.of(pixels, self.views, self.side, None if focus is None else scaled[focus])
        return Example(view, view.targets(scaled, torch.tensor(labels)))


def detection_losses(detector: Detector, batch: Sequence[Example]) -> dict[str, Tensor]:
    return detector.losses(detector.features([one.view.pixels for one in batch]), [one.targets for one in batch])
