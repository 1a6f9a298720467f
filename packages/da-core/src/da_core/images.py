"""Decoding an image file as its viewer would show it."""

import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from da_core.data import Array
from da_core.errors import InputError, reading

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm", ".jfif", ".avif")
MAX_PIXELS = 150_000_000
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm")
_CURE = "Replace or remove it."


def open_image(path: Path, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit RGB, with anything transparent on white.

    With `at_least`, a large JPEG is decoded at a fraction of its size, keeping that many pixels a side.
    """
    with reading(path, "an image", _CURE), undecoded(path) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
        if _is_deep(image):
            values = np.array(image, dtype=np.float32)
            values *= 255 / _white(image, path)
            return Image.fromarray(values.round(out=values).astype(np.uint8)).convert("RGB")
        if image.has_transparency_data:
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        return image.convert("RGB")


def square_image(path: Path, size: int) -> Array:
    """The largest centre square, resized: uint8, size × size × 3."""
    return np.asarray(ImageOps.fit(open_image(path, at_least=2 * size), (size, size), Image.Resampling.BICUBIC))


def undecoded(path: Path) -> Image.Image:
    """The open file, of which only the header has been read."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path)
        if image.width * image.height <= MAX_PIXELS:
            return image
        image.close()
    except Image.DecompressionBombError:  # Pillow's own limit lies just above ours
        pass
    raise InputError(f"{path}: over the limit of {MAX_PIXELS:,} pixels. Cut it into tiles or shrink it.")


def require_readable(files: Sequence[Path]) -> None:
    """Decode each file once, so that a damaged one is refused before training rather than in the middle of it."""
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda file: open_image(file, at_least=1).size, files))


def require_one_scale(files: Iterable[Path]) -> None:
    """Refuse deep images that `open_image` would scale differently.

    Among 16-bit images, one that stays below 4,096 may be a dark scene or the work of a 12-bit scanner.
    """
    first: dict[float, Path] = {}
    for file in files:
        if file.suffix.lower() in _MAY_BE_DEEP:
            with reading(file, "an image", _CURE), suppress(UnidentifiedImageError), undecoded(file) as image:
                if _is_deep(image) and np.asarray(image).any():  # black is black on any scale
                    first.setdefault(_white(image, file), file)
        if len(first) > 1:
            (low, dark), (high, bright) = sorted(first.items())
            raise InputError(
                f"{dark} has values up to {low:g} and {bright} up to {high:g}, so it is unclear what white is. "
                "Convert all the images to 8 bits, with one window for each scanner."
            )


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _white(image: Image.Image, path: Path) -> float:
    """Pillow would clip at 255, and many scanners store 12 bits in 16."""
    values = np.asarray(image)
    if not 0 <= values.min() <= (top := float(values.max())) < np.inf:
        raise InputError(f"{path}: has negative or missing pixel values. Export it with a display window applied.")
    return 1 if image.mode == "F" and top <= 1 else next((2**bits - 1 for bits in (8, 12, 16) if top < 2**bits), top)
