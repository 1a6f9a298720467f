"""From a scan to its mask, and how far that mask can be trusted."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from da_core.console import notes
from da_core.data import Array
from scipy import ndimage
from torch import Tensor

from olva.augment import affine_grid, one_hot, warped
from olva.geometry import Window, bounds
from olva.intensities import normalised, tissue_range
from olva.model import Model
from olva.nifti import Volume
from olva.slices import Stack
from olva.structures import to_values

BATCH = 8
LIKE_THE_BEST = 2 / 3
VIEWS = ((0.25, 1.12), (-0.25, 0.92))
"""Turns in radians and zooms, to average with the plain view."""


@dataclass(frozen=True)
class Answer:
    """For one stack: slices × classes × size × size, plausibility from 0 to 100, also by class, and codes."""

    probabilities: Tensor
    plausibility: float
    agreement: Tensor
    codes: Tensor

    @property
    def classes(self) -> Tensor:
        return self.probabilities.max(1).indices


def segment(model: Model, scan: Volume) -> tuple[Array, float]:
    """The mask in the scan's own shape and the model's label values, and the plausibility of its likeliest window."""
    centred = Window.centred(scan, model.grid)
    voxels = centred.axes.turn(tissue_range(scan.intensities()))
    classes, plausibilities = np.zeros(voxels.shape, np.uint8), []
    for window in search(model, centred, voxels, scan.path):
        found = answer(model, Stack(normalised(voxels, window), window.gap), averaged=model.recipe.views)
        part = window.restore(found.probabilities)
        np.copyto(classes, part, where=classes == 0)
        plausibilities.append(found.plausibility)
    if np.ptp(centred.axes.spacing[1:]) > centred.axes.spacing[0] + centred.grid.pixel_mm:
        notes.warning("%s: its thick slices lie across the model's plane, so expect a coarse mask", scan.path)
    return to_values(centred.axes.turn_back(classes), model.structures), plausibilities[0]


def framed(model: Model, scan: Volume, trained: bool = True) -> Stack:
    """A scan's likeliest window, to learn from. An untrained model cannot search, and takes the middle."""
    window = Window.centred(scan, model.grid)
    voxels = window.axes.turn(tissue_range(scan.intensities()))
    if trained:
        window = next(search(model, window, voxels, scan.path))
    return Stack(normalised(voxels, window), window.gap)


@torch.no_grad()
def answer(model: Model, stack: Stack, rows: Tensor | None = None, averaged: bool = False) -> Answer:
    """Plausibility is the soft Dice between the mask and the shape that the latent code draws, over structures."""
    network, size = model.network.eval(), model.grid.size
    rows = torch.arange(len(stack.image)) if rows is None else rows
    probabilities, codes = torch.empty(len(rows), model.classes, size, size), []
    shared, total = torch.zeros(2, model.classes)
    for part, place in zip(rows.split(BATCH), probabilities.split(BATCH), strict=True):
        output = network(x := stack.triples(part).to(model.device))
        p, shape = (network.probabilities(logits, size) for logits in (output.logits, output.shape))
        if averaged:
            p = p + sum(_from_view(model, x, *view) for view in VIEWS)
            p /= p.sum(1, keepdim=True)
        mask = one_hot(p.max(1).indices, model.classes)
        shared += (mask * shape).sum((0, 2, 3)).cpu()
        total += (mask + shape).sum((0, 2, 3)).cpu()
        place.copy_(p)
        codes.append(output.code.mean.cpu())
    agreement = 200 * shared / total.clamp(min=1)
    return Answer(
        _pruned(probabilities, model.solid), float(agreement[model.usual].mean()), agreement, torch.cat(codes)
    )


def islands(mask: Array) -> Array:
    """The pieces that are under a tenth of the largest."""
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes = np.bincount(pieces[mask], minlength=1)
    return mask & (sizes < sizes.max() / 10)[pieces]


def _pruned(probabilities: Tensor, solid: list[int]) -> Tensor:
    classes = probabilities.max(1).indices.numpy()
    for index in solid:
        moved = probabilities[:, index] * torch.from_numpy(islands(classes == index))
        probabilities[:, index] -= moved
        probabilities[:, 0] += moved
    return probabilities


def _from_view(model: Model, x: Tensor, angle: float, zoom: float) -> Tensor:
    there, back = (
        affine_grid(x.new_tensor([turn]), x.new_full((1, 2), scale), x.new_zeros(1, 2), model.grid.size)
        for turn, scale in ((angle, zoom), (-angle, 1 / zoom))
    )
    p = model.network.probabilities(model.network(warped(x, there)).logits, model.grid.size)
    return warped(p, back, "zeros")


def search(model: Model, window: Window, voxels: Array, name: object) -> Iterator[Window]:
    """The windows that hold a scan's anatomy, the most plausible first.

    A network draws its structures in nearly any window, so what lies beyond the windows already chosen counts only
    if it goes on from their masks, is nearly as plausible as the first, or is scattered and has no shape to judge by.
    """
    if not window.play.any():
        yield window
        return
    preview, step = Preview(model, window, voxels), 0.3 * window.grid.window_mm
    shifts = (np.linspace(-play, play, math.ceil(2 * play / step) + 1) for play in window.play)
    tiles = [window.moved_to(window.centre + shift) for shift in itertools.product(*shifts)]
    best, doubtful = None, False
    for tile in sorted(tiles, key=lambda tile: -preview.look(tile)[1]):
        for _ in range(2):  # until the new anatomy lies as the source's does
            if (box := bounds(preview.news(tile))[1:]).any():
                tile = tile.moved_to(tile.start[1:] + box.mean(1) * tile.grid.pixel_mm - tile.grid.anchor_mm)
        news, (_, plausibility, agreement) = preview.news(tile), preview.look(tile)
        present = np.unique(news[news > 0]).tolist()
        if best is None:
            best = plausibility
        elif not present:
            continue
        elif not (
            preview.continues(tile, news)
            or agreement[present].mean() >= LIKE_THE_BEST * best
            or (model.recipe.prune and set(present).isdisjoint(model.solid))
        ):
            doubtful = True
            continue
        preview.keep(tile)
        yield tile
    if doubtful:
        notes.warning("%s: left out shapes away from the anatomy that are far less plausible than it", name)


class Preview:
    """A few slices of a whole scan at the model's resolution, and what the windows kept so far have found there."""

    def __init__(self, model: Model, window: Window, voxels: Array) -> None:
        grid = window.grid
        size = math.ceil(window.axes.extent[1:].max() / grid.pixel_mm)
        whole = replace(window, grid=grid.model_copy(update={"size": size, "window_mm": size * grid.pixel_mm}))
        count, last = 16 * math.ceil(window.axes.extent[0] / grid.window_mm), whole.shape[0] - 1
        rows = np.unique(np.linspace(0, last, 2 * count + 1)[1::2].round()).astype(int)
        self.model, self.whole, self.count = model, whole, len(rows)
        self.image = whole.sample(voxels, np.concatenate([rows - whole.gap, rows, rows + whole.gap]).clip(0, last))
        self.seen, self.cut = np.zeros((2, len(rows), size, size), bool)
        self.looks: dict[tuple[int, int], tuple[Array, float, Array]] = {}

    def look(self, tile: Window) -> tuple[Array, float, Array]:
        """The classes in a window, its plausibility, and that of each class."""
        place = self._place(tile)
        if (corner := (place[1].start, place[2].start)) not in self.looks:
            image = self.image[place]
            image = (image - image.mean()) / image.std().clamp(min=1e-30)
            found = answer(self.model, Stack(image, self.count), torch.arange(self.count) + self.count)
            self.looks[corner] = found.classes.byte().numpy(), found.plausibility, found.agreement.numpy()
        return self.looks[corner]

    def news(self, tile: Window) -> Array:
        """The classes of those pieces in a window that reach beyond the windows kept."""
        classes = self.look(tile)[0]
        return classes * ndimage.binary_propagation((classes > 0) & ~self.seen[self._place(tile)], mask=classes > 0)

    def continues(self, tile: Window, news: Array) -> bool:
        """Whether they go on from a mask that the edge of its window cut."""
        return bool(news[self.cut[self._place(tile)]].any())

    def keep(self, tile: Window) -> None:
        place, rim = self._place(tile), self.look(tile)[0] > 0
        rim[:, 2:-2, 2:-2] = False
        self.seen[place], self.cut[place] = True, rim

    def _place(self, tile: Window) -> tuple[slice, slice, slice]:
        size = tile.grid.size
        corner = (tile.start - self.whole.start)[1:] / tile.grid.pixel_mm
        top, left = corner.round().clip(0, self.whole.grid.size - size).astype(int).tolist()
        return slice(None), slice(top, top + size), slice(left, left + size)
