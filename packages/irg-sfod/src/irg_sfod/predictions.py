"""Detections as files: a table, or COCO results."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.console import note_left_out
from da_core.data import Unlabelled, tables
from da_core.data.columns import heading
from da_core.errors import reading
from da_core.storage.outputs import staged

from irg_sfod.boxes import Detections
from irg_sfod.readers.splits import in_other_splits

HEADER = ["id", "label", "score", "x0", "y0", "x1", "y1"]


def write_table(out: Path, ids: Sequence[str], found: Iterable[Detections], classes: Sequence[str]) -> None:
    """A row for each detection. An image with none has no row."""
    rows = ([name, *row] for name, image in zip(ids, found, strict=True) for row in _rows(image, classes))
    with staged(out) as file:
        tables.write_table(file, HEADER, rows)


def write_results(
    out: Path, ids: Sequence[Any], found: Iterable[Detections], classes: Sequence[str], categories: Mapping[str, Any]
) -> None:
    """COCO results. Classes that `categories` gives no id are left out."""
    rows = [(name, *row) for name, image in zip(ids, found, strict=True) for row in _rows(image, classes)]
    results = [
        {"image_id": name, "category_id": categories[label], "category": label, "score": score}
        | {"bbox": [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)]}
        for name, label, score, x0, y0, x1, y1 in rows
        if label in categories
    ]
    note_left_out(out, len(rows) - len(results), "of classes that the COCO file lacks", "detection")
    with staged(out) as file:
        file.write_text(json.dumps(results), "utf-8")


def read_table(file: Path, images: Unlabelled[list[Path]]) -> tuple[list[Detections], list[str]]:
    """The detections for each of `images`, and their classes. Rows for other images are unused.

    Ids that start from different folders match when one is the end of the other.
    """
    ids = images.ids
    whole = {name: index for index, name in enumerate(ids)}
    ends: dict[str, set[int]] = {}
    for index, name in enumerate(ids):
        for end in _ends(name):
            ends.setdefault(end, set()).add(index)
    classes: dict[str, int] = {}
    claims: dict[int, str] = {}
    values: list[list[list[float]]] = [[] for _ in ids]
    with reading(file, "detections", f"Give the table of `irg-sfod predict`, with the columns {','.join(HEADER)}."):
        for name, label, *numbers in (rows := _columns(file)):
            fits = [whole[end] for end in _ends(name) if end in whole][:1] or list(ends.get(name, ()))
            fits = [index for index in fits if not in_other_splits(name, images.items[index])]
            if len(fits) > 1 or any(claims.setdefault(index, name) != name for index in fits):
                raise InputError(f"{file}: cannot tell which image {name} is. Predict on the labelled folder itself.")
            position = classes.setdefault(label, len(classes))
            for index in fits:
                values[index].append([position, *(float(number.replace(",", ".")) for number in numbers)])
        arrays = [np.array(image).reshape(len(image), 6) for image in values]
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("a score or a corner is not a number")
    if classes and not any(values):
        raise InputError(f"{file}: names none of the labelled images, such as {ids[0]}. Predict on those.")
    note_left_out(file, len(rows) - sum(map(len, values)), "in other images", "detection")
    return [Detections(array[:, 2:], array[:, 0].astype(int), array[:, 1]) for array in arrays], list(classes)


def _columns(file: Path) -> list[list[str]]:
    """Each row's cells in the order of `HEADER`, also after a spreadsheet has saved the file."""

    def is_header(row: list[str]) -> bool:
        return set(HEADER) <= set(map(heading, row))

    rows = (row for row in tables.Table(file).rows(is_header) or () if any(row))
    if not (header := next(filter(is_header, rows), None)):
        raise ValueError("it has other columns")
    positions = [list(map(heading, header)).index(name) for name in HEADER]
    return [[row[position] for position in positions] for row in rows]


def _ends(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _rows(image: Detections, classes: Sequence[str]) -> Iterator[list[Any]]:
    for label, score, corners in zip(image.labels, image.scores.tolist(), image.corners.tolist(), strict=True):
        yield [classes[label], round(score, 6), *(round(value, 2) for value in corners)]
