"""Data that is already in memory: arrays, tensors, data frames and Pillow images. Ids count from 0."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from da_core.console import note_left_out
from da_core.data import Array, Labelled, Unlabelled, tables, with_classes
from da_core.data.embeddings import checked
from da_core.errors import InputError, NoLabelsError

ORIGIN = Path("(data in memory)")


def is_path(given: object) -> bool:
    return isinstance(given, str | PathLike)


def as_array(given: Any) -> Array:
    if hasattr(given, "detach"):  # a tensor, perhaps on a GPU, or of a type that NumPy lacks
        return (given.float() if given.is_floating_point() else given).numpy(force=True)
    return np.asanyarray(given)


def unlabelled_arrays(given: Any) -> Unlabelled[Any]:
    """Rows of embeddings, or images. The labels of a pair are not read."""
    given = given[0] if isinstance(given, tuple) and len(given) == 2 else given
    if not hasattr(given, "__len__") or not len(given):
        raise InputError(f"{ORIGIN}: holds no samples. Give a path, rows of embeddings, or images.")
    if getattr(given, "ndim", None) != 2 and np.ndim(as_array(given[0])) > 1:
        return spilled(given, ".png", lambda image, file: _picture(image).save(file, compress_level=0))
    names = tuple(name for name in getattr(given, "columns", ()) if isinstance(name, str))
    return Unlabelled(ORIGIN, [str(row) for row in range(len(given))], checked(as_array(given), ORIGIN), columns=names)


def labelled_arrays(given: Any) -> Labelled[Any, Array]:
    """A pair (samples, labels). Samples whose label is None or NaN are left out."""
    if not (isinstance(given, tuple) and len(given) == 2):
        raise NoLabelsError(f"{ORIGIN}: has no labels. Give the pair (samples, labels).")
    inputs, labels = unlabelled_arrays(given), as_array(given[1])
    if labels.shape != (len(inputs),):
        raise InputError(f"{ORIGIN}: has {len(inputs)} samples, but labels of shape {labels.shape}. Give one each.")
    name_of = cache(tables.class_name)
    names = ["" if label is None else name_of(str(label)) for label in labels.tolist()]
    if not (rows := [row for row, name in enumerate(names) if not tables.is_missing(name)]):
        raise NoLabelsError(f"{ORIGIN}: every label is empty.")
    note_left_out(ORIGIN, len(inputs) - len(rows), "with no label")
    return with_classes(inputs.take(rows), [names[row] for row in rows])


class _Spilled(Path):
    """A temporary file, whose folder lasts while any of its files is referred to."""

    folder: Path


def spilled[T](items: Iterable[T], suffix: str, write: Callable[[T, Path], object]) -> Unlabelled[list[Path]]:
    """Images or scans as private temporary files, so that they take the same way as files do, to the same result."""
    folder, files = _Spilled(tempfile.mkdtemp(prefix="da-toolkit-")), list[Path]()
    weakref.finalize(folder, shutil.rmtree, str(folder), ignore_errors=True)
    for row, item in enumerate(items):
        files.append(file := folder / f"{row}{suffix}")
        file.folder = folder
        write(item, file)
    return Unlabelled(ORIGIN, [str(row) for row in range(len(files))], files)


def _picture(image: Any) -> Image.Image:
    """From uint8 or from floats between 0 and 1; grey, or with channels last or first."""
    if isinstance(image, Image.Image):
        return image if image.mode in ("L", "P", "RGBA", "I;16") else image.convert("RGB")
    pixels = as_array(image)
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = np.moveaxis(pixels, 0, 2)
    white = 1 if pixels.dtype.kind in "fb" else 255
    if pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not 0 <= pixels.min() <= pixels.max() <= white:
        raise InputError(f"{ORIGIN}: give images as uint8, or as floats from 0 to 1 that are not normalised.")
    pixels = np.round(pixels * (255 / white)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
