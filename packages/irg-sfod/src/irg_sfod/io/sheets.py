"""The folder of `pick` as it comes back from a labelling tool: perhaps unfinished, perhaps with slips in its names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from da_core import InputError
from da_core.console import note_left_out, notes
from da_core.data import Array, Data, Labelled, Unlabelled
from da_core.data.arrays import is_path
from da_core.data.folders import find_files
from da_core.labelling.sheets import Sheet

from irg_sfod.boxes import LabelledImages, Objects, class_called
from irg_sfod.io import coco, yolo


def parts_of(given: Data) -> list[Data]:
    """Two rounds in one folder may each have brought a COCO file."""
    if not is_path(given) or not (folder := Path(given)).is_dir():
        return [given]
    tables = [file for file in find_files(folder, (".json",)) if not coco.are_results(file)]
    return [given] if len(tables) < 2 or find_files(folder, (".xml",)) or yolo.has_labels(folder) else [*tables]


def finished(data: LabelledImages) -> LabelledImages:
    """Tools go through images by name, and export those that nobody has reached just as they do empty ones."""
    boxed = np.flatnonzero([len(objects.labels) for objects in data.labels])
    reached, origin = int(boxed[-1]) + 1, data.inputs.origin
    note_left_out(origin, len(data) - reached, "after the last one with a box, as unfinished", "image")
    if empty := reached - len(boxed):
        notes.warning("%s: images with no box count as empty (%d). Remove any that nobody has labelled.", origin, empty)
    return data.take(np.arange(reached))


def joined(rounds: Sequence[LabelledImages]) -> LabelledImages:
    classes = tuple(sorted({name for data in rounds for name in data.classes}))
    labels = [image for data in rounds for image in _renamed(data, np.array([*map(classes.index, data.classes)]))]
    ids, files = ([entry for data in rounds for entry in getattr(data.inputs, part)] for part in ("ids", "items"))
    return Labelled(Unlabelled(rounds[0].inputs.origin, ids, files), labels, classes, np.arange(len(ids)))


def in_classes(sheet: Sheet, classes: tuple[str, ...]) -> Sheet:
    """With the detector's own classes in place of those that were typed."""
    truth, meant = sheet.truth, [class_called(name, classes) for name in sheet.truth.classes]
    for place, objects in zip(sheet.places, truth.labels, strict=True):
        if strange := [truth.classes[label] for label in objects.labels if meant[label] is None]:
            known = ", ".join(classes[:12]) + ", …" * (len(classes) > 12)
            raise InputError(f"{place}: there is no class {strange[0]!r}. Write one of {known}; or remove the box.")
    positions = np.array([classes.index(name) if name else -1 for name in meant])
    return replace(sheet, truth=replace(truth, labels=_renamed(truth, positions), classes=classes))


def _renamed(data: LabelledImages, positions: Array) -> list[Objects]:
    return [replace(objects, labels=positions[objects.labels]) for objects in data.labels]
