"""What classifiers read: images or embeddings, in whichever form the user has them."""

import itertools
from pathlib import Path
from typing import TypeAlias

import numpy as np

from da_core import tables
from da_core.cache import file_digest
from da_core.data import Array, Labelled, Unlabelled
from da_core.embeddings import ARRAY_SUFFIXES, read_embeddings, read_labelled_embeddings
from da_core.errors import InputError
from da_core.frozen import Encoder
from da_core.images import IMAGE_SUFFIXES
from da_core.labels import labelled_files, plain_files
from da_core.method import AnyPath

# Files that are samples themselves, or the rows of one embedding file.
Samples: TypeAlias = list[Path] | Array


def read_unlabelled(path: AnyPath, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Unlabelled[Samples]:
    path = Path(path)
    return read_embeddings(path) if _holds_embeddings(path) else plain_files(path, suffixes)


def read_labelled(path: AnyPath, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Labelled[Samples, Array]:
    path = Path(path)
    return read_labelled_embeddings(path) if _holds_embeddings(path) else labelled_files(path, suffixes)


def in_content_order(data: Unlabelled[Samples]) -> Unlabelled[Samples]:
    """Files sorted by what they hold. Sorted by path they would be sorted by class folder, which is a label."""
    if not isinstance(files := data.items, list):
        return data
    order = np.argsort([file_digest(file) for file in files], kind="stable")
    return Unlabelled(data.origin, [data.ids[row] for row in order], [files[row] for row in order])


def embedded(data: Unlabelled[Samples], encoder: Encoder | None, device: str) -> Array:
    """One row a sample. `encoder` is None for a model that was made from embedding files."""
    if not isinstance(data.items, list):
        return data.items
    if encoder is None:
        raise InputError(
            f"{data.origin}: holds images, but the source was embeddings. Give embeddings of that encoder."
        )
    return encoder.embed(data.items, device)


def require_width(x: Array, width: int, origin: object) -> Array:
    if x.shape[1] != width:
        raise InputError(f"{origin}: has {x.shape[1]} columns where the source has {width}. Use one encoder for both.")
    return x


def require_classes(data: Labelled[Samples, Array]) -> None:
    if len(data.classes) < 2:
        raise InputError(f"{data.inputs.origin}: has only the class {data.classes[0]!r}. Training needs at least two.")


def _holds_embeddings(path: Path) -> bool:
    """A CSV file may be embeddings or a list of files with a few columns about each."""
    if path.is_dir() or path.suffix.lower() not in (".csv", ".tsv"):
        return not path.is_dir() and path.suffix.lower() in ARRAY_SUFFIXES
    tops = (itertools.islice(tables.text_rows(path, delimiter), 30) for delimiter in tables.DELIMITERS)
    rows = [row for top in tops for row in top]
    numbers = max((sum(map(tables.is_number, row)) for row in rows), default=0)
    names_files = any(tables.heading(cell) in set(tables.ID_COLUMNS) - {"id"} for row in rows for cell in row)
    return numbers > 15 or (not names_files and (numbers > 3 or any(map(_has_fractions, rows))))


def _has_fractions(row: list[str]) -> bool:
    return sum(tables.is_number(cell) and not tables.class_name(cell).isdecimal() for cell in row) > 1
