"""Pillow's resizing inside a graph, as products with two matrices.

ONNX's own Resize has no Lanczos filter and no box between pixels, and many runtimes lack its antialiasing.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import ndonnx as xp
import numpy as np
import spox.opset.ai.onnx.v21 as op

from da_core.data.images import BLACK, Fit
from da_core.export import Traced

if TYPE_CHECKING:
    from da_core.models.preprocessing import Preprocessing

# Where a box starts and stops along one axis, in pixels: for all images, or for each.
type Span = tuple[Traced, Traced]


def _bicubic(d: Traced) -> Traced:
    d = xp.minimum(xp.abs(d), 2)
    return xp.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


def _lanczos(d: Traced) -> Traced:
    angle = math.pi * xp.clip(xp.abs(d), 1e-9, 3)
    return xp.sin(angle) * xp.sin(angle / 3) / (angle * angle)


FILTERS: dict[str, Callable[[Traced], Traced]] = {
    "nearest": lambda d: xp.astype((d > -0.5) & (d <= 0.5), d.dtype),
    "bilinear": lambda d: xp.maximum(1 - xp.abs(d), 0),
    "bicubic": _bicubic,
    "lanczos": _lanczos,
}


def sides(images: Traced) -> list[Traced]:
    """The height and the width."""
    return [xp.astype(images.dynamic_shape[axis], xp.float64) for axis in (1, 2)]


def resized(
    images: Traced, size: Sequence[int], filter_name: str, box: Sequence[Span] = (), uncut: Sequence[Traced] = ()
) -> Traced:
    """Float32 N × `size` × 3 pixels from 0 to 255. Pairs give the height first.

    With `uncut`, the box stands for a part of the image after it was resized to that.
    """
    lengths = sides(images)
    down, across = (
        _weights(length, span, count, filter_name)
        for length, span, count in zip(lengths, box or [(0 * side, side) for side in lengths], size, strict=True)
    )
    planes = xp.astype(xp.permute_dims(images, (0, 3, 1, 2)), xp.float32)
    # Pillow returns to bytes after each pass, and begins with the height if that shrinks far more than the width.
    lower, narrower = (old - new for old, new in zip(lengths, uncut or size, strict=True))
    (done,) = op.if_(
        (lower > xp.maximum(2 * narrower, 0)).unwrap_spox(),
        then_branch=lambda: [_bytes(_bytes(down @ planes) @ across.mT).unwrap_spox()],
        else_branch=lambda: [_bytes(down @ _bytes(planes @ across.mT)).unwrap_spox()],
    )
    return xp.permute_dims(xp.asarray(done), (0, 2, 3, 1))


def squared(images: Traced, size: int, fit: Fit) -> Traced:
    """What `square_image` gives."""
    lengths = sides(images)
    shorter = xp.minimum(*lengths)
    box = [((side - shorter) / 2, (side + shorter) / 2) for side in lengths]
    if fit == "content":
        lit = xp.astype(images, xp.float32) @ np.array([0.299, 0.587, 0.114], np.float32) >= BLACK + 0.5
        box = [_widened(*along) for along in zip(box, (xp.any(lit, axis=2), xp.any(lit, axis=1)), lengths, strict=True)]
    return resized(images, (size, size), "bicubic", () if fit == "whole" else box)


def prepared(images: Traced, how: "Preprocessing") -> Traced:
    """What `how.pixels` gives."""
    lengths, wanted, box, uncut, inside = sides(images), list(map(float, how.resize)), [], [], []
    scale = (xp.maximum if how.fit == "cover" else xp.minimum)(wanted[0] / lengths[0], wanted[1] / lengths[1])
    for length, whole, crop in zip(lengths, wanted, how.crop, strict=True):
        new = xp.asarray(whole) if how.fit == "squeeze" else xp.maximum(xp.floor(length * scale + how.carry), 1)
        uncut.append(new if how.arithmetic == "pillow" else length)  # torch always begins with the width
        margin = (new - crop) / 2
        first = xp.where(margin < 0, xp.ceil(margin), (xp.round if how.rounding == "even" else xp.floor)(margin))
        inside.append((first + np.arange(crop) >= 0) & (first + np.arange(crop) < new))
        if (how.interpolation, how.arithmetic) == ("nearest", "torch"):  # it samples a pixel's corner, not its middle
            first = first - 0.5 + 1e-9
        box.append((first * length / new, (first + crop) * length / new))
    pixels = resized(images, how.crop, how.interpolation, box, uncut)
    if how.fit != "contain":
        return pixels
    return xp.where(
        inside[0][:, None, None] & inside[1][None, :, None], pixels, xp.asarray(how.blank, dtype=xp.float32)
    )


def _bytes(levels: Traced) -> Traced:
    return xp.clip(xp.floor(levels + 0.5), 0, 255)


def _weights(length: Traced, span: Span, count: int, filter_name: str) -> Traced:
    """Boxes × 1 × `count` × `length`: how much each new pixel takes from each old one."""
    start, stop = (xp.reshape(end, (-1, 1, 1, 1)) for end in span)
    step = (stop - start) / count
    distances = xp.arange(0.5, length, dtype=xp.float64) - (start + step * (np.arange(count)[:, None] + 0.5))
    weights = FILTERS[filter_name](distances if filter_name == "nearest" else distances / xp.maximum(step, 1))
    return xp.astype(weights / xp.maximum(xp.sum(weights, axis=3, keepdims=True), 1e-9), xp.float32)


def _widened(span: Span, lit: Traced, length: Traced) -> Span:
    """For each image, `span` together with the positions that are `lit` in it."""
    positions = xp.arange(0.0, length, dtype=xp.float64)
    first, last = xp.min(xp.where(lit, positions, length), axis=1), xp.max(xp.where(lit, positions + 1, 0.0), axis=1)
    return xp.minimum(span[0], first), xp.maximum(span[1], last)
