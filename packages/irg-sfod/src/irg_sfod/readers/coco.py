"""COCO: one JSON file, with the images beside it or beside its `annotations` folder."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from da_core import InputError
from da_core.data import Unlabelled
from da_core.errors import reading

from irg_sfod.boxes import LabelledImages
from irg_sfod.readers.records import Box, ImageIndex, Record, gathered, plain_name
from irg_sfod.readers.splits import in_other_splits

KIND, CURE = "COCO JSON", "It needs `images`, `categories` and, for boxes, `annotations`."


@dataclass(frozen=True)
class Catalogue:
    """A COCO file's images, with the ids that its results must use: one for each image, and one a class name."""

    images: Unlabelled[list[Path]]
    image_ids: list[Any]
    category_ids: dict[str, Any]


def table_for(folder: Path, tables: list[Path], splits: tuple[str, ...]) -> Path:
    """A folder's only JSON file, or the only one whose path names the first of `splits` that any does."""
    words = {file: re.findall("[a-z]+", file.relative_to(folder).as_posix().lower()) for file in tables}
    named = ([file for file in tables if split in words[file]] for split in splits)
    if len(fits := next(filter(None, named), tables)) > 1:
        raise InputError(f"{folder}: holds several JSON files. Give the COCO file to use, such as {fits[0]}.")
    return fits[0]


def catalogue(file: Path) -> Catalogue:
    with reading(file, KIND, CURE):
        content = json.loads(file.read_bytes())
        root, paths = _images(file, content)
        images = Unlabelled(file, [path.relative_to(root).as_posix() for path in paths.values()], list(paths.values()))
        names = {plain_name(entry["name"]): entry["id"] for entry in content["categories"]}
        return Catalogue(images, [entry["id"] for entry in content["images"]], names)


def read(file: Path) -> LabelledImages:
    with reading(file, KIND, CURE):
        content = json.loads(file.read_bytes())
        root, paths = _images(file, content)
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


def _by_id(file: Path, content: Any, table: str) -> dict[str, Any]:
    for key, count in Counter(str(entry["id"]) for entry in content[table]).most_common(1):
        if count > 1:
            raise InputError(f"{file}: {count} {table} have the id {key}. Give each its own.")
    return {str(entry["id"]): entry for entry in content[table]}


def _images(file: Path, content: Any) -> tuple[Path, dict[str, Path]]:
    folder = file.absolute().parent
    index = ImageIndex(folder.parent if folder.name.lower() in ("annotations", "labels") else folder)
    # `instances_val2017.json` describes the folder `val2017`, whose names other splits may repeat.
    split = file.stem.rpartition("_")[2]
    paths = {}
    for key, entry in _by_id(file, content, "images").items():
        name = entry["file_name"]
        paths[key] = index.find(file, f"{split}/{name}", name, PureWindowsPath(name).name)
        if in_other_splits(name, paths[key].relative_to(index.root)):
            raise InputError(f"{file}: found no image {name!r}, only {paths[key]} of another split. Put it there.")
    return index.root, paths
