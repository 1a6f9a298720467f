"""Decoding an image file as its viewer would show it."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from da_core.data import Array
from da_core.errors import InputError, reading

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm")
MAX_PIXELS = 150_000_000


def open_image(path: Path, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit RGB, with anything transparent on white.

    With `at_least`, a large JPEG is decoded at a fraction of its size, keeping that many pixels a side.
    """
    with reading(path, "an image", "Replace or remove it."), undecoded(path) as file:
        if file.width * file.height > MAX_PIXELS:
            raise InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels. Cut it into tiles or shrink it.")
        if at_least:
            file.draft(None, (at_least, at_least))
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):
            image = _eight_bit(image, path)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def square_image(path: Path, size: int) -> Array:
    """The largest centre square, resized: uint8, size × size × 3."""
    return np.asarray(ImageOps.fit(open_image(path, at_least=2 * size), (size, size), Image.Resampling.BICUBIC))


def undecoded(path: Path) -> Image.Image:
    """The open file, of which only the header has been read."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):  # our own limit follows
        return Image.open(path)


def _eight_bit(image: Image.Image, path: Path) -> Image.Image:
    """Pillow would clip. Many scanners store 12 bits in 16. The steps are wide, so one data set keeps to one."""
    values = np.asarray(image, dtype=np.float32)
    if not np.isfinite(values).all() or values.min() < 0:
        raise InputError(f"{path}: has negative or missing pixel values. Export it with a display window applied.")
    top = float(values.max())
    white = 1 if image.mode == "F" and top <= 1 else next((2**bits - 1 for bits in (8, 12, 16) if top < 2**bits), top)
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))
