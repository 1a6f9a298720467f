"""A second opinion that owes nothing to the grader: how much of a retina is small bright spots, as exudates are.

Sizes are in pixels of a picture 224 wide and high.
"""

import numpy as np
from da_core.data import Array
from da_core.data.images import BLACK
from PIL import Image
from scipy import ndimage

SIDE, SPOT, TEXTURE, RIM, OPTIC_DISC = 224, 5, 7, 15, 21


def spot_map(image: Array) -> tuple[Array, Array]:
    """For one uint8 RGB image: each pixel's height above its surroundings, and where that means something.

    Heights are in units of the image's own texture, so that exposure and sharpness cancel.
    """
    if image.shape[:2] != (SIDE, SIDE):
        image = np.asarray(Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=2))
    green, inside = image[..., 1], ndimage.minimum_filter(image.max(2) > BLACK, RIM, mode="constant")
    if not inside.any():
        return np.zeros(green.shape, np.float32), inside
    # Closing first fills the vessels, or the gaps between them would count as spots.
    ground = ndimage.grey_opening(ndimage.grey_closing(green, SPOT), SPOT)
    texture = np.abs(green - ndimage.uniform_filter(green, TEXTURE, np.float32))[inside].mean()
    # The optic disc is the brightest patch, and is bright in every eye.
    y, x = np.unravel_index(ndimage.uniform_filter(green * inside, OPTIC_DISC, float).argmax(), green.shape)
    inside[max(y - OPTIC_DISC, 0) : y + OPTIC_DISC, max(x - OPTIC_DISC, 0) : x + OPTIC_DISC] = False
    return (green - np.minimum(green, ground)) * inside / np.float32(texture + 1e-3), inside


def spot_score(image: Array) -> float:
    """The logarithm of the spots' root-mean-square height."""
    heights, inside = spot_map(image)
    return float(np.log(np.sqrt(np.square(heights).sum() / max(inside.sum(), 1)) + 1e-2))
