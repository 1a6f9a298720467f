"""What classifiers read: images or embeddings, in whichever form the user has them."""

import glob
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from da_core.console import notes
from da_core.data import Array, Data, Labelled, Unlabelled, columns
from da_core.data.arrays import is_path, labelled_arrays, unlabelled_arrays
from da_core.data.embeddings import ARRAY_SUFFIXES, read_embeddings, read_labelled_embeddings
from da_core.data.images import IMAGE_SUFFIXES, require_one_scale
from da_core.data.labels import is_table, labelled_files, plain_files
from da_core.data.slides import is_slide
from da_core.data.tables import DELIMITERS, Table, class_name, is_number
from da_core.errors import InputError
from da_core.options import AnyPath
from da_core.storage.cache import file_digest

# Files that are samples themselves, or the rows of one embedding file.
type Samples = list[Path] | Array


class Embeds(Protocol):
    def embed(self, files: Sequence[Path], device: str) -> Array: ...


def read_unlabelled(path: Data) -> Unlabelled[Samples]:
    if not is_path(path):
        return unlabelled_arrays(path)
    if _holds_embeddings(given := _opened(path)):
        return read_embeddings(given)
    require_one_scale((data := plain_files(given)).items)
    return data


def read_labelled(path: Data, splits: Sequence[str] = ()) -> Labelled[Samples, Array]:
    """Of data with splits, the first of `splits` that it has."""
    data: Labelled[Samples, Array]
    if not is_path(path):
        data = labelled_arrays(path)
    elif _holds_embeddings(given := _opened(path)):
        data = read_labelled_embeddings(given, splits)
    else:
        data = files = labelled_files(given, splits)
        require_one_scale(files.inputs.items)
    shown = ", ".join(data.classes[:8]) + (", …" if len(data.classes) > 8 else "")
    notes.info("%s: %d samples in %d classes (%s)", data.inputs.origin, len(data), len(data.classes), shown)
    return data


def holds_slides(data: Unlabelled[Samples]) -> bool:
    return isinstance(data.items, list) and is_slide(data.items[0])


def images_of(data: Unlabelled[Samples]) -> list[Path]:
    if holds_slides(data) or not isinstance(data.items, list):
        raise InputError(f"{data.origin}: holds {'slides' if holds_slides(data) else 'embeddings'}. Give images.")
    return data.items


def in_content_order[S: (list[Path], Samples)](data: Unlabelled[S]) -> Unlabelled[S]:
    """Files sorted by what they hold. Sorted by path they would be sorted by class folder, which is a label."""
    if not isinstance(files := data.items, list):
        return data
    return data.take(np.argsort([file_digest(file) for file in files], kind="stable"))


def digests(data: Unlabelled[Samples]) -> list[str]:
    """What identifies each sample under any name or row number."""
    if isinstance(data.items, list):
        return [file_digest(file) for file in data.items]
    return [hashlib.sha256(np.ascontiguousarray(row, np.float32)).hexdigest() for row in data.items]


def embedded(data: Unlabelled[Samples], encoder: Embeds | None, device: str, columns: Sequence[str] = ()) -> Array:
    """One row a sample. `encoder` is None for a model made from embedding files, whose `columns` may have had names."""
    if not isinstance(data.items, list):
        return in_column_order(data.items, data.columns, columns, data.origin)
    if encoder is None:
        raise InputError(
            f"{data.origin}: holds images, but the source was embeddings. Give embeddings of that encoder."
        )
    return encoder.embed(images_of(data), device)


def in_column_order(x: Array, names: Sequence[str], wanted: Sequence[str], origin: object) -> Array:
    """Columns match by name where both sides have names."""
    if not (names and wanted) or list(names) == list(wanted):
        return x
    if odd := sorted(set(names) ^ set(wanted), key=str):
        raise InputError(f"{origin}: it and the source differ in the column {odd[0]!r}. Give both the same columns.")
    return x[:, [names.index(name) for name in wanted]]


def require_like_lengths(target: Array, source: Array, origin: object) -> None:
    """Rows scaled to unit length on one side alone are a slip in the pipeline, not a shift."""
    units = [np.allclose(np.linalg.norm(np.float32(x[:100]), axis=1), 1, atol=0.01) for x in (target, source)]
    if units[0] != units[1] and min(len(target), len(source)) > 1:
        side = "its rows" if units[0] else "the source's rows"
        raise InputError(f"{origin}: only {side} are scaled to unit length. Normalise both domains, or neither.")


def require_width(x: Array, width: int, origin: object) -> Array:
    if x.shape[1] != width:
        raise InputError(f"{origin}: has {x.shape[1]} columns where the source has {width}. Use one encoder for both.")
    return x


def require_classes(data: Labelled[Samples, Array]) -> None:
    if len(data.classes) < 2:
        raise InputError(f"{data.inputs.origin}: has only the class {data.classes[0]!r}. Training needs at least two.")
    if len(data.classes) > max(0.9 * len(data), 10):
        raise InputError(f"{data.inputs.origin}: nearly every sample has a label of its own. Give classes as labels.")


def _opened(path: AnyPath) -> Path | Table:
    return Table(Path(path)) if is_table(Path(path)) else Path(path)


def _holds_embeddings(given: Path | Table) -> bool:
    """A CSV file may be embeddings or a list of files with a few columns about each."""
    if not isinstance(given, Table):
        return not given.is_dir() and given.suffix.lower() in ARRAY_SUFFIXES
    if (path := given.path).suffix.lower() not in (".csv", ".tsv"):
        return False
    rows = [row for delimiter in DELIMITERS for row in given.top(delimiter)]
    if any(map(columns.are_predictions, rows)):
        return False
    numbers = max((sum(map(is_number, row)) for row in rows), default=0)
    names_files = any(columns.heading(cell) in set(columns.ID) - {"id", "ids"} for row in rows for cell in row)
    if numbers > 15 or names_files or not (numbers > 3 or any(map(_has_fractions, rows))):
        return numbers > 15
    # Files may be named by numbers: `100,2,54` could be the image 100.png.
    stem = glob.escape(next((row[0] for row in reversed(rows) if len(row) > 2 and row[0]), "-").replace("/", "_"))
    beside = (file for depth in ("", "*/") for file in path.parent.glob(f"{depth}{stem}.*"))
    return not any(file.suffix.lower() in IMAGE_SUFFIXES for file in beside)


def _has_fractions(row: list[str]) -> bool:
    return sum(is_number(cell) and not class_name(cell).isdecimal() for cell in row) > 1
