"""COCO: one JSON file, with the images beside it or beside its `annotations` folder."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from da_core import InputError
from da_core.console import note_left_out
from da_core.data import Unlabelled
from da_core.data.tables import read_text
from da_core.errors import reading

from irg_sfod.boxes import LabelledImages
from irg_sfod.io.records import Box, ImageIndex, Record, gathered, plain_name
from irg_sfod.io.splits import chosen_files, in_other_splits, split_in

KIND, CURE = "COCO JSON", "It needs `images`, `categories` and, for boxes, `annotations`."


@dataclass(frozen=True, kw_only=True)
class Catalogue(Unlabelled[list[Path]]):
    """A COCO file's images, with the ids that its results must use: one for each image, and one a class name."""

    image_ids: list[Any]
    category_ids: dict[str, Any]


def table_for(folder: Path, tables: list[Path], splits: Sequence[str]) -> Path:
    """The only JSON file of the wanted split, as their paths tell it. A detector's results do not count."""
    tables = [file for file in tables if not are_results(file)] or tables
    if len(fits := chosen_files({f: split_in(f.relative_to(folder).as_posix()) for f in tables}, splits, folder)) > 1:
        raise InputError(f"{folder}: holds several JSON files. Give the COCO file to use, such as {fits[0]}.")
    return fits[0]


def catalogue(file: Path) -> Catalogue:
    with reading(file, KIND, CURE):
        content, root, paths = _opened(file)
        ids = [path.relative_to(root).as_posix() for path in paths.values()]
        names = {plain_name(entry["name"]): entry["id"] for entry in content["categories"]}
        numbers = [entry["id"] for entry in content["images"]]
    return Catalogue(file, ids, list(paths.values()), image_ids=numbers, category_ids=names)


def read(file: Path) -> LabelledImages:
    with reading(file, KIND, CURE):
        content, root, paths = _opened(file)
        names = {key: plain_name(entry["name"]) for key, entry in _by_id(file, content, "categories").items()}
        boxes: dict[str, list[Box]] = {key: [] for key in paths}
        for entry in content["annotations"]:
            image, category = str(entry["image_id"]), str(entry["category_id"])
            if image not in paths or category not in names:
                raise InputError(f"{file}: a box has image {image} and category {category}. List both, or remove it.")
            x, y, width, height = map(float, entry["bbox"])
            difficult, crowd = (bool(int(entry.get(flag) or 0)) for flag in ("ignore", "iscrowd"))
            boxes[image].append(Box(names[category], (x, y, x + width, y + height), difficult and not crowd, crowd))
        if 0 < max((max(box.corners) for image in boxes.values() for box in image), default=0) <= 1.5:
            raise InputError(f"{file}: its boxes are shares of the image. Give them in pixels, as COCO does.")
        records = [
            Record(file, paths[key], boxes[key], (float(entry.get("width") or 0), float(entry.get("height") or 0)))
            for key, entry in _by_id(file, content, "images").items()
        ]
    return gathered(file, root, records)


def are_results(file: Path) -> bool:
    """COCO results are a list, and a data set is an object."""
    with file.open("rb") as stream:
        return stream.read(64).lstrip().startswith(b"[")


def _by_id(file: Path, content: Any, table: str) -> dict[str, Any]:
    for key, count in Counter(str(entry["id"]) for entry in content[table]).most_common(1):
        if count > 1:
            raise InputError(f"{file}: {count} {table} have the id {key}. Give each its own.")
    return {str(entry["id"]): entry for entry in content[table]}


def _opened(file: Path) -> tuple[Any, Path, dict[str, Path]]:
    """The file's content, the folder of its images, and each image under its id."""
    if are_results(file):
        raise InputError(f"{file}: holds a detector's predictions, not true labels. Give the labelled images.")
    content, folder = json.loads(read_text(file)), file.absolute().parent
    index = ImageIndex(folder.parent if folder.name.lower() in ("annotations", "labels") else folder)
    # `instances_val2017.json` describes the folder `val2017`, whose names other splits may repeat.
    subsets = file.stem.partition("_")[2], file.stem.rpartition("_")[2]
    paths = {}
    for key, entry in _by_id(file, content, "images").items():
        name = entry["file_name"]
        paths[key] = index.find(file, *(f"{subset}/{name}" for subset in subsets), name, PureWindowsPath(name).name)
        if in_other_splits(name, paths[key].relative_to(index.root)):
            raise InputError(f"{file}: found no image {name!r}, only {paths[key]} of another split. Put it there.")
    folders = {path.parent for path in paths.values()}
    unlisted = {image for image in index.images if image.parent in folders} - set(paths.values())
    note_left_out(file, len(unlisted), "that it does not list", "image")
    return content, index.root, paths
