"""Embedding files: one row a sample, and perhaps columns for its id, label and group. None of them can run code."""

import importlib.util
import io
import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from da_core.console import note_left_out
from da_core.data import Array, Labelled, Unlabelled, columns, tables, with_classes
from da_core.data.chunks import chunks
from da_core.data.splits import chosen, split_of
from da_core.errors import InputError, NoLabelsError, reading

if TYPE_CHECKING:
    import pandas as pd

ARRAY_SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".pt", ".pth", ".mat", ".parquet")
EMBEDDING_SUFFIXES = (*ARRAY_SUFFIXES, ".csv", ".tsv")
MATRIX_NAMES = ("x", "features", "feats", "fts", "fea", "embeddings", "embedding")
HEADINGS = "(headings)"
# Fields are read on demand, so that an unlabelled read never loads the labels.
Fields = Mapping[str, Callable[[], Any]]


def read_embeddings(given: Path | tables.Table) -> Unlabelled[Array]:
    """Rows × columns, all finite. A `.npy` file is memory-mapped. Without an `id` field, ids count rows from 0."""
    with _fields(given) as (path, fields):
        return _inputs(path, fields)


def read_labelled_embeddings(given: Path | tables.Table, splits: Sequence[str] = ()) -> Labelled[Array, Array]:
    """Rows with an empty label are ungraded, and left out."""
    with _fields(given) as (path, fields):
        inputs, names = _inputs(path, fields), list(fields)
        labels = _text(path, fields, columns.label_column(names, path), len(inputs))
        parts = _text(path, fields, columns.column(names, columns.SPLIT), len(inputs))
    if labels is None or not (rows := [row for row, label in enumerate(labels) if not tables.is_missing(label)]):
        raise NoLabelsError(f"{path}: has no labels. Add them as `y` or `label`, in any format but .npy.")
    note_left_out(path, len(inputs) - len(rows), "with no label")
    rows = [rows[kept] for kept in chosen([split_of(parts[row]) for row in rows], splits, path)] if parts else rows
    inputs = inputs.at(rows, inputs.items[rows]) if len(rows) < len(inputs) else inputs
    return with_classes(inputs, [tables.class_name(labels[row]) for row in rows])


def checked(matrix: Any, origin: object) -> Array:
    """`matrix` as an array of rows, or an error that names `origin`. It is not copied."""
    x = np.asanyarray(matrix)
    if x.ndim != 2 or x.size == 0 or x.dtype.kind not in "fiub":
        raise InputError(f"{origin}: expected numbers with one row a sample, found {x.dtype} of shape {x.shape}.")
    for part in chunks(x):
        # The bound keeps squares within float32, and NaN fails it too.
        if not (float(x[part].min()) > -1e15 and float(x[part].max()) < 1e15):
            row = part.start + int((np.abs(x[part], dtype=np.float64) < 1e15).all(1).argmin())
            raise InputError(
                f"{origin}: row {row} (from 0) has a NaN, empty or infinite value. Remove or recompute it."
            )
    return x


def matrix_name(names: list[str], path: Path) -> str:
    """Which of a file's fields holds the embeddings."""
    if (position := 0 if len(names) == 1 and names != ["coords"] else columns.column(names, MATRIX_NAMES)) is None:
        raise InputError(f"{path}: holds {', '.join(names) or 'nothing'}. Call the embeddings `x`.")
    return names[position]


def _inputs(path: Path, fields: Fields) -> Unlabelled[Array]:
    names = list(fields)
    x = np.asanyarray(fields[matrix_name(names, path)]())
    x = checked(x[0] if x.ndim == 3 and len(x) == 1 else x, path)  # slide tools keep a batch axis
    ids = _text(path, fields, columns.column(names, ("id", *columns.ID)), len(x))
    headings = fields[HEADINGS]() if HEADINGS in fields else ()
    groups = _text(path, fields, columns.column(names, columns.GROUP), len(x))
    return Unlabelled(path, ids or [str(row) for row in range(len(x))], x, groups and columns.owners(groups), headings)


def _text(path: Path, fields: Fields, position: int | None, rows: int) -> list[str] | None:
    if position is None:
        return None
    name = list(fields)[position]
    values = np.asarray(fields[name]())
    if values.size != rows or (values.ndim > 1 and max(values.shape) != rows):
        raise InputError(f"{path}: `{name}` has shape {values.shape}, but there are {rows} rows. Give one value a row.")
    return [tables.as_text(value) for value in values.ravel().tolist()]


@contextmanager
def _fields(given: Path | tables.Table) -> Iterator[tuple[Path, Fields]]:
    table = given if isinstance(given, tables.Table) else tables.Table(given)
    with _opened(table.path, table) as fields:
        yield table.path, fields


@contextmanager
def _opened(path: Path, table: tables.Table) -> Iterator[Fields]:
    suffix = path.suffix.lower()
    for needed, module in ((".h5", "h5py"), (".hdf5", "h5py"), (".parquet", "pyarrow")):
        if suffix == needed and not importlib.util.find_spec(module):
            raise InputError(f"{path}: reading it needs {module}. Install that, or da-core's extra `embeddings`.")
    with reading(path, "embeddings", "Save it again, with plain arrays of numbers, or of text (`.astype(str)`)."):
        match suffix:
            case ".npy":
                yield {"x": lambda: np.load(path, mmap_mode="r")}
            case ".npz":
                with path.open("rb") as file, np.load(file) as archive:
                    yield _lazy(archive, archive.__getitem__)
            case ".h5" | ".hdf5":
                import h5py

                with h5py.File(path, "r") as store:
                    yield _lazy(store, lambda name: store[name][()])
            case ".pt" | ".pth":
                yield _torch_fields(path)
            case ".mat":
                from scipy.io import loadmat

                stored = {name: v for name, v in loadmat(path, simplify_cells=True).items() if name[0] != "_"}
                yield _lazy(stored, stored.__getitem__)
            case ".parquet":
                import pandas as pd

                frame = pd.read_parquet(path)
                yield _frame_fields(
                    path, frame.reset_index(names=frame.index.name or "id") if _index_is_id(frame) else frame
                )
            case _:
                yield _frame_fields(path, _read_csv(table))


def _index_is_id(frame: "pd.DataFrame") -> bool:
    return bool(frame.index.name) or (frame.index.dtype.kind not in "iu" and "id" not in frame)


def _lazy(names: Iterable[str], read: Callable[[str], Any]) -> Fields:
    return {name: partial(read, name) for name in names}


def _torch_fields(path: Path) -> Fields:
    import torch

    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: is damaged, or holds more than tensors, lists and dicts. Save just those."
        ) from error
    named = (
        stored
        if isinstance(stored, dict)
        else dict(zip("xy", stored, strict=False))
        if isinstance(stored, tuple)
        else {"x": stored}
    )

    def read(name: str) -> Any:
        if not isinstance(value := named[name], torch.Tensor):
            return value
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)

    return _lazy(named, read)


def _read_csv(table: tables.Table) -> "pd.DataFrame":
    import pandas as pd

    # Semicolons and tabs go first, since numbers beside them may hold commas.
    marks = (";", "\t", "|", ",")
    path, tops = table.path, {mark: table.top(mark) for mark in marks}
    delimiter = next((mark for mark in marks if any(_has_numbers(row) and len(row) > 1 for row in tops[mark])), ",")
    top = tops[delimiter]
    filled = [sum(map(bool, row)) for row in top]
    start = next(index for index, count in enumerate(filled) if count > max(filled) / 2)  # below any title
    header = top[start]
    has_header = _is_header(header)
    if has_header and header[0] == "" and columns.column(header, columns.ID) is None:
        header[0] = "id"  # pandas and R write the index under an empty heading
    names = header if has_header else [str(index) for index in range(len(header))]
    frame = pd.read_csv(
        io.BytesIO(table.text.encode()),
        sep=delimiter,
        header=None,
        skiprows=start + has_header,
        dtype={index: str for index, name in enumerate(names) if _is_metadata(name)},
        keep_default_na=False,
        na_values=[""],
        skipinitialspace=True,
        decimal="," if delimiter != "," and any("," in c and tables.is_number(c) for row in top for c in row) else ".",
        low_memory=False,
    )
    if any(map(_is_metadata, names)):  # otherwise an empty row is a sample of NaNs, and ids count it
        frame = frame.dropna(how="all")
    if frame.shape[1] != len(names):
        raise InputError(f"{path}: the header has {len(names)} cells and the rows have {frame.shape[1]}. Match them.")
    return frame.set_axis(names, axis=1).loc[:, [name != "" for name in names]]


def _is_header(row: list[str]) -> bool:
    """pandas heads the columns of a bare array with 0, 1, 2 and so on."""
    numbers = [cell for cell in row if tables.is_number(cell)]
    counts = len(numbers) > 1 and any(numbers == [str(first + n) for n in range(len(numbers))] for first in (0, 1))
    return counts or not _has_numbers(row) or any(map(_is_metadata, row))


def _has_numbers(row: list[str]) -> bool:
    return sum(map(tables.is_number, row)) >= max(sum(map(bool, row)) / 3, 1)


def _is_metadata(name: str) -> bool:
    known = (*columns.ID, *columns.LABEL, *columns.GROUP, *columns.SPLIT)
    return columns.heading(name) in known or name.startswith("Unnamed: ")


def _frame_fields(path: Path, frame: "pd.DataFrame") -> Fields:
    """One column of vectors, or else every column that is not an id, label or group."""
    frame = frame.rename(columns=str)
    metadata = [name for name in frame if _is_metadata(str(name))]
    rest = frame.drop(columns=metadata)

    vectors = [name for name in rest if len(rest) and isinstance(rest[name].iloc[0], np.ndarray)]
    features = rest[vectors] if len(vectors) == 1 else _feature_columns(path, rest)
    named = len(vectors) != 1 and not all(str(name)[-1:].isdecimal() for name in features)

    def matrix() -> Array:
        if len(vectors) == 1:
            return np.stack(list(rest[vectors[0]]))
        for name, values in features.select_dtypes(exclude=["number", "bool"]).items():
            odd = next((value for value in values if not tables.is_number(str(value).strip())), values.iloc[0])
            raise InputError(f"{path}: column {name!r} holds {str(odd)[:40]!r}, not a number. Correct or remove it.")
        return features.to_numpy(np.float32)

    return {
        "x": matrix,
        HEADINGS: lambda: tuple(features) if named else (),
        **_lazy(map(str, metadata), lambda name: frame[name].astype(str).fillna("").map(tables.plain)),
    }


def _feature_columns(path: Path, frame: "pd.DataFrame") -> "pd.DataFrame":
    """Where most columns are numbered alike, those, in the order of their numbers: some tools sort f10 before f2."""
    parts = {name: match for name in frame if (match := re.fullmatch(r"(\D*)(\d+)", str(name)))}
    stems = Counter(match[1] for match in parts.values()).most_common(1)
    if not stems or 2 * stems[0][1] <= frame.shape[1]:
        return frame
    family = sorted((name for name in parts if parts[name][1] == stems[0][0]), key=lambda name: int(parts[name][2]))
    # A stray number could be a feature, or a copy of the label.
    for name in frame.drop(columns=family).dropna(axis=1, how="all").select_dtypes(["number", "bool"]):
        raise InputError(f"{path}: is column {name!r} part of the embedding? Number it like the others, or remove it.")
    return frame[family]
