"""Detections as files: a table, or COCO results."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.console import note_left_out
from da_core.data import tables
from da_core.data.columns import heading
from da_core.data.folders import files_by_ending, path_key
from da_core.errors import reading
from da_core.storage.outputs import staged

from irg_sfod.boxes import BoxPredictions, Detections, Images, check_classes
from irg_sfod.io.coco import Catalogue
from irg_sfod.io.splits import in_other_splits

HEADER = ["id", "label", "score", "x0", "y0", "x1", "y1"]


def write_table(out: Path, found: BoxPredictions, images: Images) -> None:
    """A row for each detection. An image with none has no row."""
    with staged(out) as file:
        tables.write_table(file, HEADER, _rows(found, images.ids))


def write_results(out: Path, found: BoxPredictions, images: Images) -> None:
    """COCO results: with the ids of the COCO file that listed the images, or else paths and classes from 1."""
    ids, categories = images.ids, {name: number for number, name in enumerate(found.classes, 1)}
    if isinstance(images, Catalogue):
        check_classes(found.classes, list(images.category_ids), images.origin)
        ids, categories = images.image_ids, images.category_ids
    rows = list(_rows(found, ids))
    results = [
        {"image_id": name, "category_id": categories[label], "category": label, "score": score}
        | {"bbox": [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)]}
        for name, label, score, x0, y0, x1, y1 in rows
        if label in categories
    ]
    note_left_out(out, len(rows) - len(results), "of classes that the COCO file lacks", "detection")
    with staged(out) as file:
        file.write_text(json.dumps(results), "utf-8")


def read_table(file: Path, images: Images) -> BoxPredictions:
    """The detections for each of `images`. Rows for other images are unused."""
    with reading(file, "detections", f"Give the table of `irg-sfod predict`, with the columns {','.join(HEADER)}."):
        rows = _columns(file)
        numbers = np.asarray_chkfinite([[cell.replace(",", ".") for cell in row[2:]] for row in rows], float)
    classes, labels = np.unique([row[1] for row in rows], return_inverse=True)
    found, by_name = Detections(numbers.reshape(-1, 5)[:, 1:], labels, numbers.reshape(-1, 5)[:, 0]), defaultdict(list)
    for position, row in enumerate(rows):
        by_name[row[0]].append(position)
    names = _names(by_name, images, file)
    each = [found[np.array(by_name[names[image]] if image in names else [], int)] for image in images.ids]
    note_left_out(file, len(rows) - sum(map(len, each)), "in other images", "detection")
    return BoxPredictions(images.ids, each, classes.tolist())


def _names(written: Collection[str], images: Images, file: Path) -> dict[str, str]:
    """The name that the table has for each id. Paths from different folders match when one ends the other."""
    files, endings = dict(zip(images.ids, images.items, strict=True)), files_by_ending(Path(), map(Path, images.ids))
    names: dict[str, str] = {}
    for name in written:
        whole = [end for start in range(name.count("/") + 1) if (end := name.split("/", start)[-1]) in files]
        near = whole[:1] or {path.as_posix() for path in endings.get(path_key(name), ())}
        fits = [image for image in near if not in_other_splits(name, files[image])]
        if len(fits) > 1 or any(names.setdefault(image, name) != name for image in fits):
            raise InputError(f"{file}: cannot tell which image {name} is. Predict on the labelled folder itself.")
    if written and not names:
        raise InputError(f"{file}: names none of the labelled images, such as {images.ids[0]}. Predict on those.")
    return names


def _columns(file: Path) -> list[list[str]]:
    """Each row's cells in the order of `HEADER`, also after a spreadsheet has saved the file."""

    def is_header(row: list[str]) -> bool:
        return set(HEADER) <= set(map(heading, row))

    rows = (row for row in tables.Table(file).rows(is_header) or () if any(row))
    if not (header := next(filter(is_header, rows), None)):
        raise ValueError("it has other columns")
    positions = [list(map(heading, header)).index(name) for name in HEADER]
    return [[row[position] for position in positions] for row in rows]


def _rows(found: BoxPredictions, ids: Sequence[Any]) -> Iterator[list[Any]]:
    for name, image in zip(ids, found.images, strict=True):
        for label, score, corners in zip(image.labels, image.scores.tolist(), image.corners.tolist(), strict=True):
            yield [name, found.classes[label], round(score, 6), *(round(value, 2) for value in corners)]
