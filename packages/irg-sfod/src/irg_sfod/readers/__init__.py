"""Images with boxes, as PASCAL VOC, COCO or YOLO; and images without."""

from collections.abc import Sequence
from pathlib import Path

from da_core import InputError
from da_core.console import note_left_out
from da_core.data import Unlabelled
from da_core.data.folders import find_files, unlabelled_files
from da_core.data.images import IMAGE_SUFFIXES, require_one_scale
from da_core.data.labels import is_table
from da_core.data.samples import images_of, read_unlabelled
from da_core.data.splits import TESTING, TRAINING
from da_core.errors import existing

from irg_sfod.boxes import LabelledImages
from irg_sfod.readers import coco, voc, yolo

__all__ = ["TESTING", "TRAINING", "labelled_images", "plain_images"]


def labelled_images(path: Path, splits: Sequence[str]) -> LabelledImages:
    """A data set's folder, a VOC split file, a COCO JSON file or a YOLO `data.yaml`."""
    if existing(path).is_file():
        match path.suffix.lower():
            case ".json":
                return coco.read(path)
            case ".yaml" | ".yml":
                return yolo.read_described(path, splits)
            case ".txt" if path.resolve().parent.parent.name == "ImageSets":
                return voc.read(path.resolve().parents[2], splits, path)
    elif description := yolo.description_in(path):
        return yolo.read_described(description, splits)
    elif find_files(path, (".xml",)):
        return voc.read(path, splits)
    elif yolo.has_labels(path):
        return yolo.read_folder(path, splits)
    elif tables := find_files(path, (".json",)):
        return coco.read(coco.table_for(path, tables, splits))
    raise InputError(f"{path}: found no labelled boxes. Give a PASCAL VOC folder, a COCO JSON file or a YOLO folder.")


def plain_images(path: Path) -> Unlabelled[list[Path]]:
    """The images below a folder, with no annotation opened; or those that a table or a COCO file lists.

    Of a VOC folder, only `JPEGImages`: the rest are masks.
    """
    if is_table(path):
        return (listed := read_unlabelled(path)).at(range(len(listed)), images_of(listed))
    if path.suffix.lower() == ".json":
        return coco.catalogue(path).images
    found = unlabelled_files(path, IMAGE_SUFFIXES)
    photos = [index for index, name in enumerate(found.ids) if "/JPEGImages/" in f"/{name}"] or range(len(found))
    note_left_out(path, len(found) - len(photos), "outside JPEGImages", "image")
    require_one_scale(files := [found.items[index] for index in photos])
    return found.at(photos, files)
