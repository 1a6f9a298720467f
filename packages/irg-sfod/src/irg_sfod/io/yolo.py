"""YOLO: one text file an image, in `labels` instead of `images` or beside it. An image without one is empty."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import yaml
from da_core import InputError
from da_core.console import note_left_out
from da_core.data.folders import find_files, unlabelled_files, walk_files
from da_core.data.images import IMAGE_SUFFIXES, upright_size
from da_core.data.tables import read_text
from da_core.errors import reading

from irg_sfod.boxes import LabelledImages
from irg_sfod.io.records import Box, ImageIndex, Record, gathered, lines_of, plain_name
from irg_sfod.io.splits import by_folder, by_list, chosen_files, split_in

# A data set's class names by number, and the other keys of its `data.yaml`.
type Description = tuple[dict[int, str], dict[str, list[str]]]

DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml")
NAME_LISTS = ("classes.txt", "classes.TXT", "obj.names", "classes.names")


def description_in(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in DESCRIPTIONS)), None)


def has_labels(folder: Path) -> bool:
    return any(map(_label_file, walk_files(folder, IMAGE_SUFFIXES)))


def read_described(file: Path, splits: Sequence[str]) -> LabelledImages:
    """The data set of a `data.yaml`."""
    names, entries = _description(file)

    def listed(key: str) -> list[Path]:
        return [image for place in entries[key] for image in _images_at(place, file, entries.get("path", ()))]

    found = by_list({key: split for key in entries if (split := split_in(key))}, listed, splits)
    if set(splits).isdisjoint(found.values()):
        found = by_folder(file.parent, find_files(file.parent, IMAGE_SUFFIXES)) | found
    return _read(file, file.parent, chosen_files(found, splits, file), (names, entries), splits)


def read_folder(folder: Path, splits: Sequence[str]) -> LabelledImages:
    """The images below a folder. Class names come from a list in it, or from the data set that it is a split of."""
    images = chosen_files(by_folder(folder, find_files(folder, IMAGE_SUFFIXES)), splits, folder)
    return _read(folder, folder, images, description_for(folder), splits)


def description_for(folder: Path) -> Description:
    for place in (folder, folder / "labels", folder / "images", *folder.resolve().parents[:2]):
        if description := description_in(place):
            return _description(description)
        if listing := next(filter(Path.is_file, (place / name for name in NAME_LISTS)), None):
            return dict(enumerate(lines_of(listing))), {}
    raise InputError(f"{folder}: its classes have no names. Add classes.txt, with one name a line, or a data.yaml.")


def _description(file: Path) -> Description:
    with reading(file, "a YOLO description", "It needs `names`."):
        # The base loader keeps every value as text, so that a class called `no` does not become False.
        content = yaml.load(read_text(file), yaml.BaseLoader)
        names = content.pop("names")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        given = {key: value for key, value in content.items() if value not in ("", "~", "null")}
        places = {key: [value] if isinstance(value, str) else value for key, value in given.items()}
        return {int(index): name.strip() for index, name in pairs}, places


def _images_at(place: str, description: Path, bases: Sequence[str]) -> list[Path]:
    """The images in a folder or a list. A `path` may be another machine's, and Roboflow writes `../` for `./`."""
    home = description.parent
    tried = [*(home / base / place for base in bases), home / place.removeprefix("../"), home / place]
    if not (found := next(filter(Path.exists, tried), None)):
        raise InputError(f"{description}: names {place}, which does not exist. Correct the path.")
    if found.is_dir():
        return unlabelled_files(found, IMAGE_SUFFIXES).items
    lines = lines_of(found)
    if all((found.parent / line).is_file() for line in lines):
        return [found.parent / line for line in lines]
    index = ImageIndex(home)  # Darknet's lists start from the folder above
    return [index.find(found, line, line.partition("/")[2]) for line in lines]


def _read(
    origin: Path, root: Path, images: Sequence[Path], description: Description, splits: Sequence[str]
) -> LabelledImages:
    """With no `splits` it is a sheet, in which an image without a label file has not been labelled yet."""
    names, entries = description
    for folder in sorted({image.parent for image in images}):
        _check_pairs(folder)
    if not splits:
        done = list(filter(_label_file, images))
        note_left_out(origin, len(images) - len(done), "with no label file", "image")
        images = done or images
    records = []
    for image in images:
        file, size = _label_file(image), upright_size(image)
        rows = [line.split()[: 5 if "kpt_shape" in entries else None] for line in lines_of(file)] if file else []
        records.append(Record(file or origin, image, [box(row, file or origin, names, size) for row in rows]))
    return gathered(origin, root, records)


def _check_pairs(folder: Path) -> None:
    """Labels without an image, beside an image without labels, are a slip in a name that would lose their boxes."""
    images = [file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in IMAGE_SUFFIXES]
    labels = {image: _label_file(image) for image in images}
    if not (bare := [image for image in images if not labels[image]]):
        return
    texts = {text for place in _places(bare[0]) for text in place.parent.glob("[!.]*.[tT][xX][tT]")}
    for text in sorted(texts - set(labels.values())):
        if re.match(r"\s*\d+(\.0*)?([ \t]+[\d.e+-]+){4}", read_text(text)):
            raise InputError(f"{text}: matches no image, and {bare[0]} has no labels. Rename it, or remove it.")


def _places(image: Path) -> list[Path]:
    """Where the image would lie among its labels."""
    match = re.fullmatch("(.*)/images/(.*)", image.absolute().as_posix(), re.IGNORECASE)
    return [*(Path(match[1], folder, match[2]) for folder in ("labels", "Labels") if match), image]


def _label_file(image: Path) -> Path | None:
    places = _places(image)
    spellings = ((place.with_suffix(".txt"), place.with_suffix(".TXT"), Path(f"{place}.txt")) for place in places)
    return next(filter(Path.is_file, chain.from_iterable(spellings)), None)


def box(row: Sequence[str], file: Path, names: Mapping[int, str], size: tuple[int, int]) -> Box:
    """`class x y width height` with the centre, or `class` and a polygon, in shares of the image's size."""
    cure = "Each line needs a class number, then the centre and size of its box, between 0 and 1."
    with reading(file, "YOLO labels", cure):
        label, *values = map(float, row)
    if (len(values) < 4 or len(values) % 2) or max(values) > 1.5:
        raise InputError(f"{file}: has the line {' '.join(row)[:60]!r}. {cure}")
    if label not in names:
        raise InputError(f"{file}: uses class {label:g}, but only {len(names)} classes have names. Add its name.")
    points = np.reshape(values, (-1, 2)) * size
    if len(points) == 2:
        points = np.array([points[0] - points[1] / 2, points[0] + points[1] / 2])
    return Box(plain_name(names[int(label)]), [*points.min(0), *points.max(0)])
