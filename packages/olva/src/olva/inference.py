"""From a scan to its mask, and how far that mask can be trusted."""

import itertools
import math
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
VIEWS = ((0.25, 1.12), (-0.25, 0.92))
"""Turns in radians and zooms, to average with the plain view."""


@dataclass(frozen=True)
class Answer:
    """For one stack: slices × classes × size × size, a plausibility from 0 to 100, and one code a slice."""

    probabilities: Tensor
    plausibility: float
    codes: Tensor

    @property
    def classes(self) -> Tensor:
        return self.probabilities.max(1).indices


def segment(model: Model, scan: Volume) -> tuple[Array, float]:
    """The mask in the scan's own shape and the model's label values, and its plausibility."""
    window, stack = framed(model, scan)
    found = answer(model, stack, averaged=model.recipe.views)
    if window.cuts(found.classes.numpy()):
        notes.warning("%s: the mask reaches the edge of the model's window, and may be cut short", scan.path)
    if np.ptp(window.axes.spacing[1:]) > window.axes.spacing[0] + window.grid.pixel_mm:
        notes.warning("%s: its thick slices lie across the model's plane, so expect a coarse mask", scan.path)
    return to_values(window.axes.turn_back(window.restore(found.probabilities)), model.structures), found.plausibility


def framed(model: Model, scan: Volume, search: bool = True) -> tuple[Window, Stack]:
    """The scan on the model's grid. If it is wider than the window, the model looks for the anatomy in it."""
    window = Window.centred(scan, model.grid)
    voxels = window.axes.turn(tissue_range(scan.intensities()))
    if search and window.play.any():
        window = _located(model, window, voxels)
    return window, Stack(normalised(voxels, window), window.gap)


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
    plausibility = float((200 * shared / total.clamp(min=1))[model.usual].mean())
    return Answer(_pruned(probabilities, model.solid), plausibility, torch.cat(codes))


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


def _located(model: Model, window: Window, voxels: Array) -> Window:
    """Try overlapping windows on a few slices; then move the most plausible until its anatomy lies as the source's."""
    grid = model.grid
    size = math.ceil(window.axes.extent[1:].max() / grid.pixel_mm)
    whole = replace(window, grid=grid.model_copy(update={"size": size, "window_mm": size * grid.pixel_mm}))
    last = whole.shape[0] - 1
    rows = np.unique(np.linspace(0, last, 2 * BATCH + 1)[1::2].round()).astype(int)
    near = whole.sample(voxels, np.concatenate([rows - whole.gap, rows, rows + whole.gap]).clip(0, last))

    def look(centre: Array) -> Answer:
        top, left = np.clip((centre - whole.start[1:]) / grid.pixel_mm - grid.size / 2, 0, size - grid.size).astype(int)
        image = near[:, top : top + grid.size, left : left + grid.size]
        image = (image - image.mean()) / image.std().clamp(min=1e-30)
        return answer(model, Stack(image, len(rows)), torch.arange(len(rows)) + len(rows))

    shifts = (np.linspace(-play, play, math.ceil(2 * play / (0.3 * grid.window_mm)) + 1) for play in window.play)
    centres = [window.centre + shift for shift in itertools.product(*shifts)]
    window = window.moved_to(max(centres, key=lambda centre: look(centre).plausibility))
    for _ in range(2):
        if (box := bounds(look(window.centre).classes.numpy())[1:]).any():
            window = window.moved_to(window.start[1:] + box.mean(1) * grid.pixel_mm - grid.anchor_mm)
    return window
