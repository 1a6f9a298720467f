"""Finding all the anatomy in a scan that is wider than the model's window."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from da_core.console import notes
from da_core.data import Array
from scipy import ndimage
from torch import Tensor

from olva.preprocessing.geometry import Window, bounds
from olva.preprocessing.slices import Stack

STRIDE, LIKE_THE_BEST = 0.3, 2 / 3


@dataclass(frozen=True)
class Prediction:
    """For one window: slices × classes × size × size, plausibility from 0 to 100, also by class, and latent codes."""

    probabilities: Tensor
    plausibility: float
    by_class: Tensor
    codes: Tensor

    @property
    def classes(self) -> Tensor:
        return self.probabilities.max(1).indices.byte()

    @property
    def contenders(self) -> tuple[Tensor, Tensor]:
        """Each voxel's likeliest structure, and the odds of that against the background."""
        best, classes = self.probabilities[:, 1:].max(1)
        return classes.short() + 1, best / self.probabilities[:, 0].clamp(min=1e-6)


def search(
    window: Window,
    channels: Sequence[Array],
    predict: Callable[[Stack, Tensor], Prediction],
    shaped: Sequence[int],
    name: object,
) -> Iterator[Window]:
    """Try overlapping windows on a few slices, and centre each on what it finds. The most plausible comes first.

    A network draws its structures in nearly any window. So what lies beyond the windows already kept counts only if
    it goes on from their masks, is nearly as plausible as the first, or has no class with a shape to judge it by.
    """
    grid = window.grid
    size = math.ceil(window.axes.extent[1:].max() / grid.pixel_mm)
    whole = replace(window, grid=grid.model_copy(update={"size": size, "window_mm": size * grid.pixel_mm}))
    count, last = 16 * math.ceil(window.length / grid.window_mm), whole.shape[0] - 1
    rows = np.unique(np.linspace(0, last, 2 * count + 1)[1::2].round()).astype(int)
    near = np.concatenate([rows - whole.gap, rows, rows + whole.gap]).clip(0, last)
    previews = [whole.sample(voxels, near) for voxels in channels]
    seen, cut = np.zeros((2, len(rows), size, size), bool)

    def place(tile: Window) -> tuple[slice, ...]:
        corner = ((tile.start - whole.start)[1:] / grid.pixel_mm).round().clip(0, size - grid.size).astype(int)
        return slice(None), *(slice(start, start + grid.size) for start in corner)

    @cache
    def look(*where: slice) -> tuple[Array, float, Tensor]:
        tiles = (preview[where] for preview in previews)
        image = torch.stack([(tile - tile.mean()) / tile.std().clamp(min=1e-30) for tile in tiles], 1)
        found = predict(Stack(image, len(rows)), torch.arange(len(rows)) + len(rows))
        return found.classes.numpy(), found.plausibility, found.by_class

    def new_pieces(where: tuple[slice, ...]) -> Array:
        marked = look(*where)[0] > 0
        return ndimage.binary_propagation(marked & ~seen[where], mask=marked)

    shifts = (np.linspace(-play, play, math.ceil(2 * play / (STRIDE * grid.window_mm)) + 1) for play in window.play)
    tiles, best, doubtful = [window.moved_to(window.centre + s) for s in itertools.product(*shifts)], 0.0, False
    for rank, tile in enumerate(sorted(tiles, key=lambda tile: -look(*place(tile))[1])):
        for _ in range(2):  # until the new anatomy lies as the source's does
            if (box := bounds(new_pieces(place(tile)))[1:]).any():
                tile = tile.moved_to(tile.start[1:] + box.mean(1) * grid.pixel_mm - grid.anchor_mm)
        (classes, plausibility, by_class), new = look(*(where := place(tile))), new_pieces(place(tile))
        present, best = np.unique(classes[new]).tolist(), best if rank else plausibility
        if rank and not present:
            continue
        judged = rank and set(present).intersection(shaped) and not cut[where][new].any()
        if judged and by_class[present].mean() < LIKE_THE_BEST * best:
            doubtful = True
            continue
        seen[where], cut[where] = True, classes > 0
        cut[where][:, 2:-2, 2:-2] = False
        yield tile
    if doubtful:
        notes.warning("%s: left out shapes away from the anatomy that are far less plausible than it", name)
