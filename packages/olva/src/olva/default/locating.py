"""Finding the source's part of the body in a scan that is much longer, such as a whole-body CT."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from da_core.data import Array
from scipy import ndimage
from torch import Tensor

from olva.default.sliding_window import Prediction
from olva.preprocessing.geometry import Window, bounds
from olva.preprocessing.slices import Stack

TOO_LONG, PARTS, MARGIN = 1.5, 4, 0.1


def is_too_long(window: Window) -> bool:
    return bool(window.grid.reach_mm and window.length > TOO_LONG * window.grid.reach_mm)


def located(
    window: Window, stack: Stack, predict: Callable[[Stack, Tensor], Prediction], solid: Sequence[int]
) -> Window:
    """The stretch, as long as a source scan, with the most of every structure in a plausible shape.

    It is then cut or extended to the largest piece of each, so a structure that runs on is followed to its end.
    """
    rows, reach = torch.arange(0, len(stack.image), stack.gap), window.grid.reach_mm or window.length
    step = window.spacing[0] * stack.gap
    size, masks, masses = max(round(reach / step / PARTS), 1), [], []
    for part in rows.split(size):
        masks.append((found := predict(stack, part)).classes)
        masses.append(torch.bincount(masks[-1].flatten(), minlength=len(found.by_class)) * found.by_class**2)
    mass = torch.stack(masses)[:, solid].numpy()
    shares = np.lib.stride_tricks.sliding_window_view(mass / (mass.sum(0) + 1), min(PARTS, len(mass)), axis=0).sum(2)
    first = int(np.sqrt(shares).sum(1).argmax()) * size
    classes, stretch = torch.cat(masks).numpy(), slice(first, first + PARTS * size)
    kept = np.any([_largest_within(classes == index, stretch) for index in solid], axis=0)
    if not kept.any():
        return window
    low, high = bounds(kept)[0] * step + (-MARGIN * reach - step, MARGIN * reach)
    return replace(window, span=(max(low, 0), min(high, window.length)))


def _largest_within(mask: Array, stretch: slice) -> Array:
    pieces, _ = ndimage.label(mask)
    return mask & (pieces == np.bincount(pieces[stretch][mask[stretch]], minlength=1).argmax())
