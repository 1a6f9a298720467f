"""A second opinion that owes nothing to the grader: how much of a retina is small bright spots, as exudates are.

Sizes are in pixels of a picture 224 wide and high. Batches are uint8 RGB, and may be traced for `export`.
"""

from typing import Any

import numpy as np
from da_core.data import Array
from da_core.data.images import BLACK
from da_core.models.array_api import is_traced, namespace
from PIL import Image
from scipy import ndimage

SIDE, SPOT, TEXTURE, RIM, OPTIC_DISC = 224, 5, 7, 15, 21


def spot_maps(images: Array) -> tuple[Array, Array]:
    """Each pixel's height above its surroundings, and where that means something.

    Heights are in units of the image's own texture, so that exposure and sharpness cancel.
    """
    xp, images, places = namespace(images), _resized(images), np.arange(SIDE)
    green, brightest = images[..., 1], xp.maximum(xp.maximum(images[..., 0], images[..., 1]), images[..., 2])
    framed = np.minimum(places, places[::-1]) >= RIM // 2
    inside = xp.astype((_darkest(brightest, RIM) > BLACK) & (framed[:, None] & framed), xp.float32)
    # Closing first fills the vessels, or the gaps between them would count as spots.
    ground = _brightest(_darkest(_brightest(green, SPOT), 2 * SPOT - 1), SPOT)
    texture = _mean(xp.abs(green - _blurred(green, TEXTURE)), inside)[:, None, None]
    # The optic disc is the brightest patch, and is bright in every eye.
    disc = xp.argmax(xp.reshape(_blurred(green * inside, OPTIC_DISC), (-1, SIDE**2)), axis=1)[:, None, None]
    y, x = disc // SIDE - places[:, None], disc % SIDE - places
    inside = inside * xp.astype((xp.maximum(y, x) > OPTIC_DISC) | (xp.minimum(y, x) <= -OPTIC_DISC), xp.float32)
    return xp.maximum(green - ground, 0) * inside / (texture + 1e-3), inside


def spot_scores(images: Array) -> Array:
    """N × 2: the logarithms of the spots' root-mean-square height, and of their mean height."""
    if not is_traced(images) and len(images) > 1:  # one image stays in the processor's cache
        return np.concatenate([spot_scores(image[None]) for image in images])
    xp, (heights, inside) = namespace(images), spot_maps(images)
    sizes = xp.stack([xp.sqrt(_mean(heights * heights, inside)), _mean(heights, inside)], axis=1)
    return xp.log(xp.astype(sizes, xp.float64) + 1e-2)


def _mean(planes: Array, inside: Array) -> Array:
    xp = namespace(planes)
    return xp.sum(planes * inside, axis=(1, 2)) / xp.maximum(xp.sum(inside, axis=(1, 2)), 1)


def _resized(images: Array) -> Array:
    if is_traced(images):
        from da_core.export.resizing import resized

        return resized(images, (SIDE, SIDE), "bilinear")
    return np.array([Image.fromarray(x).resize((SIDE, SIDE), Image.Resampling.BILINEAR) for x in images], np.float32)


def _blurred(planes: Array, side: int) -> Array:
    if is_traced(planes):
        box = ndimage.uniform_filter1d(np.eye(SIDE, dtype=np.float32), side)
        return ((planes @ box).mT @ box).mT
    return ndimage.uniform_filter(planes, (1, side, side))


def _brightest(planes: Array, side: int) -> Array:
    if is_traced(planes):
        from spox.opset.ai.onnx.v21 import max_pool

        traced: Any = planes
        pooled, _ = max_pool(traced[:, None, ...].unwrap_spox(), kernel_shape=[side] * 2, pads=[side // 2] * 4)
        return namespace(planes).asarray(pooled)[:, 0, ...]
    return ndimage.maximum_filter(planes, (1, side, side))


def _darkest(planes: Array, side: int) -> Array:
    return -_brightest(-planes, side)
