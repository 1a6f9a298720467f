"""The boxes of public detection data sets, each read as its owners distribute it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from da_core import InputError
from da_core.console import note_left_out
from da_core.data.images import undecoded, upright_size
from da_core.errors import reading
from irg_sfod.io import voc
from irg_sfod.io.records import Box, Record, lines_of
from scipy import ndimage

from da_bench.datasets.downloads import cure, find

CITYSCAPES_IDS = {
    **{24: "person", 25: "rider", 26: "car", 27: "truck"},
    **{28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}


def cityscapes(folder: Path, split: str, *, fog: bool = False) -> Iterator[Record]:
    """`TYPE/SPLIT/CITY/CITY_SEQUENCE_FRAME_TYPE.png`, after the README of mcordts/cityscapesScripts.

    The foggy copies share the clear images' annotations. Of their three densities, this takes the densest.
    """
    kind, ending = ("leftImg8bit_foggy", "_beta_0.02") if fog else ("leftImg8bit", "")
    masks, images = find(folder, f"gtFine/{split}"), find(folder, f"{kind}/{split}")
    for mask in sorted(masks.glob("*/[!.]*_gtFine_instanceIds.png")):
        image = images / mask.parent.name / mask.name.replace("gtFine_instanceIds", kind + ending)
        yield Record(mask, _present(image, folder), list(_instances(mask)))


def _instances(mask: Path) -> Iterator[Box]:
    """The tightest box of each instance. After the kit's `json2instanceImg.py`, a pixel holds 1000 × class + instance,
    or the bare class where annotators could not tell a group apart. Such a group is a crowd.
    """
    with reading(mask, "a Cityscapes instance image"), undecoded(mask) as file:
        ids = np.asarray(file, np.int32)
    for value, extent in enumerate(ndimage.find_objects(ids), 1):
        if extent and (name := CITYSCAPES_IDS.get(value // 1000 or value)):
            crowd = value < 1000
            for rows, columns in ndimage.find_objects(ndimage.label(ids == value)[0]) if crowd else [extent]:
                yield Box(name, (columns.start, rows.start, columns.stop, rows.stop), crowd=crowd)


def kitti(folder: Path) -> Iterator[Record]:
    """The cars of `training/label_2/*.txt`, after the readme of KITTI's object development kit.

    As there, a van or a `DontCare` region is neither a car nor background.
    """
    labels, images = find(folder, "training/label_*2"), find(folder, "training/image_*2")
    for file in sorted(labels.glob("[!.]*.txt")):
        boxes = []
        with reading(file, "KITTI labels", "Each line needs a type and 14 numbers."):
            for kind, _, _, _, left, top, right, bottom, *_ in map(str.split, lines_of(file)):
                if kind in ("Car", "Van", "DontCare"):
                    corners = [float(edge) for edge in (left, top, right, bottom)]
                    boxes.append(Box("car", corners, difficult=kind == "Van", crowd=kind == "DontCare"))
        yield Record(file, _present(images / f"{file.stem}.png", folder), boxes)


def sim10k(folder: Path) -> list[Record]:
    """A VOC folder with the list `trainval10k`, after the README of umautobots/driving-in-the-matrix."""
    return _listed(folder, "ImageSets/Main/trainval10k.txt")


def pascal_voc(folder: Path) -> list[Record]:
    """`trainval` of 2007 and of 2012, at the paths of the development kit's `VOCinit.m`."""
    return [record for year in (2007, 2012) for record in _listed(folder, f"VOC{year}/ImageSets/Main/trainval.txt")]


def artwork(folder: Path, split: str) -> list[Record]:
    """Clipart1k or Watercolor2k, after `datasets/README.md` of naoto0804/cross-domain-detection.

    The list `extra` has dummy boxes, and is never read. A few images are not those that were annotated (that
    repository's issue 39), so no box of theirs is right.
    """
    records = _listed(folder, f"ImageSets/Main/{split}.txt")
    kept = [record for record in records if record.size in (upright_size(record.image), (0, 0))]
    note_left_out(folder, len(records) - len(kept), f"of {split} whose annotation states another size")
    return kept


def _listed(folder: Path, listing: str) -> list[Record]:
    if not lines_of(found := find(folder, listing)):
        raise InputError(f"{found}: is empty. {cure(folder)}")
    return voc.records(found.parents[2], (), only=found)


def _present(image: Path, folder: Path) -> Path:
    if not image.is_file():
        raise InputError(f"{folder}: lacks {image.relative_to(folder)}. {cure(folder)}")
    return image
