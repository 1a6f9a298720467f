"""Another tool's detections on the target, as a rival: our table, COCO results, or a folder of YOLO predictions."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from da_core import InputError, Predictor
from da_core.console import notes
from da_core.data.folders import find_files
from da_core.data.images import upright_size
from da_core.data.tables import read_text
from da_core.errors import reading
from da_core.labelling.sheets import IdIndex
from da_core.storage.model_folder import State

from irg_sfod.boxes import BoxPredictions, Detections, Images, check_classes, class_called
from irg_sfod.io import yolo
from irg_sfod.io.coco import Catalogue
from irg_sfod.io.predictions import read_table
from irg_sfod.io.records import lines_of, plain_name

# Our own detectors keep scores from 0.05, and YOLO's from 0.25.
CUT_SHORT = 0.2

# An image's row in the target, a class, a score and corners.
type Row = tuple[int, str, float, Iterable[float]]


@dataclass(frozen=True)
class Recorded(Predictor):
    """The detections in each of the target's `files`, by id."""

    found: Mapping[str, Detections]
    files: Mapping[str, Path]
    classes: tuple[str, ...]

    def predict(self, data: Images, device: str = "auto") -> BoxPredictions:
        def scaled(name: str, file: Path) -> Detections:  # a labelling tool may have resized its copy
            scale = np.divide(upright_size(file), upright_size(self.files[name]))
            return replace(self.found[name], corners=self.found[name].corners * np.tile(scale, 2))

        return BoxPredictions(data.ids, list(map(scaled, data.ids, data.items)), self.classes)

    def state(self) -> State:
        return {"classes": self.classes}, {name: image.corners for name, image in self.found.items()}


def read_rival(path: Path, target: Images, classes: tuple[str, ...]) -> Recorded:
    """`classes` are those of the detector that it is to be compared with."""
    if path.is_dir() or path.suffix.lower() == ".json":
        said = _gathered(list((_yolo_rows if path.is_dir() else _coco_rows)(path, target)), target)
    else:
        said = read_table(path, target)
    if not len(scores := np.concatenate([image.scores for image in said.images])):
        raise InputError(f"{path}: holds no detection. Give a model folder, a table, COCO results or YOLO's labels.")
    own = [class_called(name, classes) or name for name in said.classes]
    names, positions = np.unique(own, return_inverse=True)
    check_classes(classes, names.tolist(), path)
    if strange := sorted(set(own) - set(classes)):
        notes.warning("%s: the detector has no class %s, so those detections do not count.", path, ", ".join(strange))
    if bare := sum(not len(image) for image in said.images):
        notes.warning("%s: has no detection in %d of the target's %d images.", path, bare, len(target))
    if (least := scores.min()) >= CUT_SHORT:
        notes.warning("%s: has no score below %.2f, which costs it AP. Predict with a low threshold.", path, least)
    images = [replace(image, labels=positions[image.labels]) for image in said.images]
    found, files = dict(zip(target.ids, images, strict=True)), dict(zip(target.ids, target.items, strict=True))
    return Recorded(found, files, tuple(names.tolist()))


def _coco_rows(file: Path, target: Images) -> Iterator[Row]:
    """Numbers mean something only beside the COCO file that gave them."""
    index, rows, names = IdIndex(target), {}, {}
    if isinstance(target, Catalogue):
        rows = {str(number): row for row, number in enumerate(target.image_ids)}
        names = {str(number): name for name, number in target.category_ids.items()}
    with reading(file, "COCO results", "It needs a list, with `image_id`, `category_id`, `bbox` and `score` in each."):
        for number, entry in enumerate(json.loads(read_text(file)), 1):
            place, image, category = f"{file}, detection {number}", entry["image_id"], entry["category_id"]
            name = entry.get("category") or names.get(str(category))
            called = entry.get("file_name") or (image if isinstance(image, str) else "")
            if not name or not (called or str(image) in rows):
                raise InputError(
                    f"{place}: has image {image} and category {category}. "
                    "As the target, give the COCO file that lists these numbers."
                )
            row = rows[str(image)] if str(image) in rows else index.row(called, place)
            x, y, width, height, score = np.asarray_chkfinite([*entry["bbox"], entry["score"]], float)
            yield row, plain_name(name), score, (x, y, x + width, y + height)


def _yolo_rows(folder: Path, target: Images) -> Iterator[Row]:
    """A text file for each image with detections, whose lines end in the score."""
    files = [file for file in find_files(folder, (".txt",)) if file.name not in yolo.NAME_LISTS]
    index, names = IdIndex(target), yolo.description_for(folder)[0] if files else {}
    for file in files:
        size = upright_size(target.items[row := index.row(file.relative_to(folder).as_posix(), str(file))])
        for *values, score in map(str.split, lines_of(file)):
            if len(values) % 2 == 0:
                raise InputError(f"{file}: its lines do not end in a score. Predict with save_conf=True.")
            with reading(file, "YOLO predictions", "Each line must end in a score."):
                box = yolo.box(values, file, names, size)
                yield row, box.name, float(np.asarray_chkfinite(score, float)), box.corners


def _gathered(rows: list[Row], target: Images) -> BoxPredictions:
    classes, labels = np.unique([row[1] for row in rows], return_inverse=True)
    corners, scores = np.array([row[3] for row in rows]).reshape(-1, 4), np.array([row[2] for row in rows])
    found, by_image = Detections(corners, labels, scores), defaultdict(list)
    for position, row in enumerate(rows):
        by_image[row[0]].append(position)
    images = [found[np.array(by_image[row], int)] for row in range(len(target))]
    return BoxPredictions(target.ids, images, classes.tolist())
