"""What the three formats share: finding each image, and turning its boxes as written into clean arrays."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from da_core import InputError
from da_core.console import note_left_out
from da_core.data import Labelled, Unlabelled, require_one_spelling
from da_core.data.folders import files_by_ending, find_files, path_key
from da_core.data.images import IMAGE_SUFFIXES, require_one_scale, size_and_orientation
from da_core.data.tables import as_text, read_text

from irg_sfod.boxes import Images, LabelledImages, Objects, areas


class Box(NamedTuple):
    name: str
    corners: Sequence[float]
    difficult: bool = False
    crowd: bool = False


@dataclass(frozen=True)
class Record:
    """One image as `annotation` describes it. `size` is the width and height that it states, if it does."""

    annotation: Path
    image: Path
    boxes: Sequence[Box]
    size: tuple[float, float] | None = None


class ImageIndex:
    """Finds an image below `root` by the end of its path, in any case, with or without its suffix."""

    def __init__(self, root: Path) -> None:
        self.root, self.images = root, find_files(root, IMAGE_SUFFIXES)
        self.files = files_by_ending(root, self.images)

    def find(self, annotation: Path, *names: str) -> Path:
        """The image under the first of `names` that fits just one."""
        fits = [self.files.get(path_key(name), []) for name in names]
        for name, files in zip(names, fits, strict=True):
            # A whole path beats a namesake further down.
            whole = [file for file in files if len(file.relative_to(self.root).parts) == path_key(name).count("/") + 1]
            if len(whole or files) == 1:
                return (whole or files)[0]
        if several := next(filter(None, fits), None):
            raise InputError(f"{annotation}: could describe {several[0]} or {several[1]}. Move one of them away.")
        raise InputError(f"{annotation}: found no image {names[-1]!r} below {self.root}. Put it there.")


def lines_of(file: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [text for line in read_text(file).splitlines() if (text := line.strip())]


def plain_name(value: object) -> str:
    """A class name with single, ordinary spaces."""
    return " ".join(as_text(value).split())


def gathered(origin: Path, root: Path, records: Iterable[Record]) -> LabelledImages:
    """Records as a data set. Images and classes are sorted by name, so the order in the files changes nothing."""
    by_id: dict[str, Record] = {}
    for record in records:
        name = Path(os.path.relpath(record.image, root)).as_posix()
        if (other := by_id.setdefault(name, record)) != record:
            raise InputError(f"{name} is described twice, in {other.annotation} and {record.annotation}. Keep one.")
    if not (ids := sorted(by_id)):
        raise InputError(f"{origin}: lists no image. Fill it in.")
    return labelled(Unlabelled(origin, ids, [by_id[name].image for name in ids]), [by_id[name] for name in ids])


def labelled(inputs: Images, records: Sequence[Record]) -> LabelledImages:
    classes = tuple(sorted({box.name for record in records for box in record.boxes}))
    require_one_spelling(classes, inputs.origin)
    require_one_scale(inputs.items)
    positions = {name: index for index, name in enumerate(classes)}
    objects = [_objects(record, positions) for record in records]
    flat = sum(len(record.boxes) for record in records) - sum(len(image.labels) for image in objects)
    note_left_out(inputs.origin, flat, "with no area inside the image", "object")
    return Labelled(inputs, objects, classes, np.arange(len(inputs)))


def _objects(record: Record, positions: dict[str, int]) -> Objects:
    """Boxes clipped to the upright image, without those that have no area."""
    corners = np.array([box.corners for box in record.boxes], float).reshape(-1, 4)
    if not np.isfinite(corners).all() or any(not box.name for box in record.boxes):
        raise InputError(f"{record.annotation}: a box of {record.image.name} lacks a class or a corner. Correct it.")
    size, orientation = size_and_orientation(record.image)
    if record.size and all(record.size) and record.size != size:
        if record.size != size[::-1] or orientation < 5:
            raise InputError(
                f"{record.annotation}: says {record.size[0]:g} × {record.size[1]:g} pixels, but {record.image} has "
                f"{size[0]} × {size[1]}. Use the image that was annotated, or correct the size and the boxes."
            )
        # The boxes were drawn on the stored pixels, by a tool that ignores a quarter turn in the EXIF tag.
        points = corners.reshape(-1, 2, 2)[..., ::-1]
        corners = np.where([orientation in (6, 7), orientation in (7, 8)], np.array(size) - points, points)
    corners = np.sort(corners.reshape(-1, 2, 2), 1).clip(0, size).reshape(-1, 4)
    labels = np.array([positions[box.name] for box in record.boxes], np.int64)
    difficult, crowd = np.array([(box.difficult, box.crowd) for box in record.boxes], bool).reshape(-1, 2).T
    return Objects(corners, labels, difficult, crowd)[areas(corners) > 0]
