"""A second opinion that owes nothing to the grader: how much of a retina is small bright spots, as exudates are.

Sizes are in pixels of a picture 224 wide and high.
"""

from functools import reduce

import numpy as np
from da_core.data import Array
from PIL import Image

SIDE, SPOT, TEXTURE, RIM, OPTIC_DISC = 224, 5, 7, 15, 21
BLACK = 15


def spot_map(image: Array) -> tuple[Array, Array]:
    """For one uint8 RGB image: each pixel's height above its surroundings, and where that means something.

    Heights are in units of the image's own texture, so that exposure and sharpness cancel.
    """
    if image.shape[:2] != (SIDE, SIDE):
        image = np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=2))
    red, green, blue = np.ascontiguousarray(image.transpose(2, 0, 1))
    inside = around(np.minimum, np.maximum(red, np.maximum(green, blue)) > BLACK, RIM, "constant")
    if not inside.any():
        return np.zeros(green.shape, np.float32), inside
    # Closing first fills the vessels, or the gaps between them would count as spots.
    ground = reduce(lambda x, pick: around(pick, x, SPOT), (np.maximum, np.minimum, np.minimum, np.maximum), green)
    texture = np.abs(green - around(np.add, green.astype(np.uint16), TEXTURE) / np.float32(TEXTURE**2))[inside].mean()
    # The optic disc is the brightest patch, and is bright in every eye.
    y, x = np.unravel_index(around(np.add, (green * inside).astype(np.int32), OPTIC_DISC).argmax(), green.shape)
    inside[max(y - OPTIC_DISC, 0) : y + OPTIC_DISC, max(x - OPTIC_DISC, 0) : x + OPTIC_DISC] = False
    return (green - np.minimum(green, ground)) * inside / np.float32(texture + 1e-3), inside


def spot_score(image: Array) -> float:
    """The logarithm of the spots' root-mean-square height."""
    heights, inside = spot_map(image)
    return float(np.log(np.sqrt(np.square(heights).sum() / max(inside.sum(), 1)) + 1e-2))


def around(combine: np.ufunc, x: Array, width: int, edge: str = "edge") -> Array:
    """`combine` over the square around each pixel. On bytes this is ten times as fast as SciPy's filters."""
    (rows, columns), x = x.shape, np.pad(x, width // 2, edge)  # type: ignore[call-overload]
    x = reduce(combine, (x[start : start + rows] for start in range(width)))
    return reduce(combine, (x[:, start : start + columns] for start in range(width)))
