"""Decoding images as people really save them."""

import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.ExifTags import Base

from da_core.data import Array, dicom
from da_core.errors import InputError, reading

type Fit = Literal["whole", "content", "centre"]

_PILLOWS = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm", ".jfif", ".avif")
IMAGE_SUFFIXES = _PILLOWS + dicom.DICOM_SUFFIXES
MAX_PIXELS, BLACK = 150_000_000, 15
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm")
_CURE = "Replace or remove it."
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels. Cut it into tiles or shrink it."


def open_image(path: Path, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit RGB, with anything transparent on white.

    With `at_least`, a large JPEG is decoded at a fraction of its size, keeping that many pixels a side.
    """
    if dicom.is_dicom(path):
        with reading(path, "a DICOM image", _CURE):
            return Image.fromarray(dicom.displayed(_dicom_header(path))).convert("RGB")
    with reading(path, "an image", _CURE), undecoded(path) as file:
        _require_one_page(file, path)
        if at_least:
            file.draft(None, (at_least, at_least))
        image: Image.Image = file
        if (values := _deep_values(file, path)) is not None:
            white = _white(values, path)
            image = Image.fromarray(np.minimum(np.float32(255 / white) * values, 255).round().astype(np.uint8))
            if values.ndim == 3 or file.format != "TIFF":  # Pillow has turned a TIFF that it decoded itself
                image.getexif()[Base.Orientation] = file.getexif().get(Base.Orientation, 1)
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        return image.convert("RGB")


def square_image(path: Path, size: int, fit: Fit = "whole") -> Array:
    """uint8, size × size × 3: all of the image, squeezed; or all but black margins; or its largest centre square."""
    image = open_image(path, at_least=2 * size)
    centre, half = np.array(image.size) / 2, min(image.size) / 2
    box = (0, 0, *image.size) if fit == "whole" else (*(centre - half), *(centre + half))
    if fit == "content" and (lit := image.convert("L").point(lambda level: level > BLACK).getbbox()):
        box = (*np.minimum(box[:2], lit[:2]), *np.maximum(box[2:], lit[2:]))
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, tuple(map(float, box))))  # type: ignore[arg-type]


def is_plain_jpeg(content: bytearray, most_pixels: int) -> bool:
    """Whole, upright and in colour, so that any decoder gives the picture that `open_image` gives."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(BytesIO(content), formats=["JPEG"]) as image:
        is_small, is_whole = image.width * image.height <= most_pixels, content.endswith(b"\xff\xd9")
        return is_small and is_whole and image.mode == "RGB" and image.getexif().get(Base.Orientation, 1) == 1
    return False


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
    raise InputError(f"{path}: {_TOO_LARGE}")


def upright_size(path: Path) -> tuple[int, int]:
    """The width and height that `open_image` gives, from the header alone."""
    return size_and_orientation(path)[0]


def size_and_orientation(path: Path) -> tuple[tuple[int, int], int]:
    """`upright_size`, and the EXIF orientation, which from 5 to 8 is a quarter turn."""
    if dicom.is_dicom(path):
        header = _dicom_header(path)
        return (header.Columns, header.Rows), 1
    with reading(path, "an image", _CURE), undecoded(path) as file:
        # Pillow would decode a whole PNG in search of a late tag, and reports a TIFF's size as turned already.
        tiff, tagged = file.format == "TIFF", file.format != "PNG" or {"exif", "xmp"} & set(file.info)
        orientation = file.getexif().get(Base.Orientation, 1) if tagged else 1
        return (file.height, file.width) if orientation in (5, 6, 7, 8) and not tiff else file.size, orientation


def require_readable(files: Sequence[Path]) -> None:
    """Decode each file once, so that a damaged one is refused before training rather than in the middle of it."""
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda file: open_image(file, at_least=1).size, files))


def white_of(file: Path) -> float | None:
    """The value that `open_image` takes for white, if the image has more than 8 bits and is not black."""
    if file.suffix.lower() in _MAY_BE_DEEP:
        with reading(file, "an image", _CURE), suppress(UnidentifiedImageError), undecoded(file) as image:
            if (values := _deep_values(image, file)) is not None and values.any():
                return _white(values, file)
    return None


def require_one_scale(files: Iterable[Path]) -> None:
    """Refuse deep images that `open_image` would scale differently."""
    first: dict[float, object] = {}
    for file in files:
        if white := white_of(file):
            first.setdefault(white, file)
            require_one_white(first)


def require_one_white(whites: dict[float, object]) -> None:
    """Among 16-bit images, one that stays below 4,096 may be a dark scene or the work of a 12-bit scanner."""
    if len(whites) > 1:
        (low, dark), *_, (high, bright) = sorted(whites.items())
        raise InputError(
            f"{dark} has values up to {low:g} and {bright} up to {high:g}, so it is unclear what white is. "
            "Convert all the images to 8 bits, with one window for each scanner."
        )


def _dicom_header(path: Path) -> Any:
    with reading(path, "a DICOM image", _CURE):
        if (header := dicom.read_header(path)).Rows * header.Columns > MAX_PIXELS:
            raise InputError(f"{path}: {_TOO_LARGE}")
    return header


def _require_one_page(image: Image.Image, path: Path) -> None:
    """A phone's JPEG with a second view, and a TIFF with smaller copies of its first page, are one picture each."""
    if getattr(image, "is_animated", False) and image.format != "MPO":
        width, height = image.size
        for w, h in (page.size for page in ImageSequence.Iterator(image) if page.tell()):
            if w >= width or abs(w * height - h * width) > width + height:
                raise InputError(f"{path}: holds several pages or frames. Save each as a file of its own.")
        image.seek(0)


def _deep_values(image: Image.Image, path: Path) -> Array | None:
    """The pixels of an image with more than 8 bits a channel. Of colour, Pillow would keep only the upper byte."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    tags, tiles = getattr(image, "tag_v2", {}), getattr(image, "tile", ())
    if max(tags.get(Base.BitsPerSample, [8])) <= 8 and not (image.format == "PNG" and ";16" in str(tiles)):
        return None
    import imagecodecs

    values = (imagecodecs.tiff_decode if tags else imagecodecs.png_decode)(path.read_bytes())
    return np.moveaxis(values, 0, 2) if tags.get(Base.PlanarConfiguration) == 2 else values


def _white(values: Array, path: Path) -> float:
    """Many scanners store 12 bits in 16. An 8-bit image that was widened to 16 has only multiples of 257."""
    if values.ndim == 3 and values.shape[2] in (2, 4):
        values = values[..., :-1]  # transparency has a scale of its own
    if not 0 <= values.min() <= (top := float(values.max())) < np.inf:
        raise InputError(f"{path}: has negative or missing pixel values. Export it with a display window applied.")
    if values.dtype.kind == "f" and top <= 1:
        return 1
    depths = (16,) if 256 < top < 2**12 and not (values % 257).any() else (8, 12, 16)
    return next((2**bits - 1 for bits in depths if top < 2**bits), top)


def image_statistics(files: Sequence[Path]) -> Array:
    """One row an image of what a camera, stain or scanner changes: colours' quantiles, and detail at each scale."""

    def describe(file: Path) -> Array:
        pixels = square_image(file, 64) / 255
        colours = np.concatenate([pixels, np.diff(pixels, axis=2)], axis=2).reshape(-1, 5)
        grey = pixels.mean(2)
        detail = [np.abs(grey - np.roll(grey, step, axis)).mean() for step in (1, 2, 4, 8) for axis in (0, 1)]
        return np.r_[np.quantile(colours, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0).ravel(), np.sqrt(detail)]

    with ThreadPoolExecutor(4) as pool:
        return np.array(list(pool.map(describe, files)), np.float32)
