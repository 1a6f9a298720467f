"""Images with boxes, as PASCAL VOC, COCO or YOLO; and images without."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from da_core import InputError
from da_core.console import note_left_out
from da_core.data import Data
from da_core.data.arrays import ORIGIN, as_array, is_path
from da_core.data.folders import find_files, unlabelled_files
from da_core.data.images import IMAGE_SUFFIXES, require_one_scale
from da_core.data.labels import is_table
from da_core.data.samples import images_of, read_unlabelled
from da_core.data.tables import class_name
from da_core.errors import existing

from irg_sfod.boxes import Images, LabelledImages
from irg_sfod.io import coco, voc, yolo
from irg_sfod.io.records import Box, Record, gathered, labelled, plain_name


def labelled_images(given: Data, splits: Sequence[str]) -> LabelledImages:
    """A data set's folder, a VOC split file, a COCO JSON file, a YOLO `data.yaml`, or data in memory."""
    if not is_path(given):
        return _in_memory(given)
    if (path := existing(given)).is_file():
        match path.suffix.lower():
            case ".json":
                return coco.read(path)
            case ".yaml" | ".yml":
                return yolo.read_described(path, splits)
            case ".txt" if path.resolve().parent.parent.name == "ImageSets":
                return gathered(path, root := path.resolve().parents[2], voc.records(root, splits, path))
    elif description := yolo.description_in(path):
        return yolo.read_described(description, splits)
    elif find_files(path, (".xml",)):
        return gathered(path, path, voc.records(path, splits))
    elif yolo.has_labels(path):
        return yolo.read_folder(path, splits)
    elif tables := find_files(path, (".json",)):
        return coco.read(coco.table_for(path, tables, splits))
    raise InputError(f"{path}: found no labelled boxes. Give a PASCAL VOC folder, a COCO JSON file or a YOLO folder.")


def plain_images(given: Data) -> Images:
    """The images below a folder, with no annotation opened; those that a table or a COCO file lists; or arrays.

    Of a VOC folder, only `JPEGImages`: the rest are masks.
    """
    if not is_path(given) or is_table(path := Path(given)):
        return (listed := read_unlabelled(given)).at(range(len(listed)), images_of(listed))
    if path.suffix.lower() == ".json":
        require_one_scale((catalogue := coco.catalogue(path)).items)
        return catalogue
    found = unlabelled_files(path, IMAGE_SUFFIXES)
    photos = [index for index, name in enumerate(found.ids) if "/JPEGImages/" in f"/{name}"] or range(len(found))
    note_left_out(path, len(found) - len(photos), "outside JPEGImages", "image")
    require_one_scale(files := [found.items[index] for index in photos])
    return found.at(photos, files)


def _in_memory(given: Any) -> LabelledImages:
    """As torchvision has it: the images, and for each a mapping of `boxes` (N × 4), `labels` and perhaps `iscrowd`."""
    images, records = plain_images(given), []
    try:
        for file, target in zip(images.items, given[1], strict=True):
            names = [plain_name(class_name(label)) for label in as_array(target["labels"]).tolist()]
            corners, crowds = as_array(target["boxes"]).tolist(), target.get("iscrowd", [False] * len(names))
            boxes = zip(names, corners, crowds, strict=True)
            records.append(Record(ORIGIN, file, [Box(n, (a, b, c, d), crowd=bool(f)) for n, (a, b, c, d), f in boxes]))
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{ORIGIN}: give (images, targets), with N × 4 `boxes` and N `labels` an image.") from error
    return labelled(images, records)
