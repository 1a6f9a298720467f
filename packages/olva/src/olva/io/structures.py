"""Between the values in the user's masks and the network's classes: 0 for the background, then 1, 2, …"""

import json
from functools import reduce
from pathlib import Path

import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.data.tables import read_text
from da_core.errors import reading

from olva.recipes import MOST_STRUCTURES, Structures


def values_in(mask: Array, path: Path, labels: Structures) -> set[int]:
    """`labels` are nnU-Net's for the mask's folder."""
    if len(values := set(np.unique(mask[mask != 0]).tolist())) > MOST_STRUCTURES:
        raise InputError(f"{path}: holds more than {MOST_STRUCTURES} values. Is it a scan rather than a mask?")
    if ignored := values.intersection(labels.get("ignore", ())):
        raise InputError(f"{path}: uses nnU-Net's ignore label, {min(ignored)}. Give only masks that are whole.")
    return values


def covered(mask: Array, values: list[int]) -> Array:
    return reduce(np.logical_or, (mask == value for value in values))


def find_structures(found: set[int], wanted: Structures, labels: Structures, origin: Path) -> Structures:
    """The structures that the user named, or else one for each value in the masks, under nnU-Net's name for it."""
    if len(found) > MOST_STRUCTURES and not wanted:
        raise InputError(f"{origin}: the masks hold {len(found)} values. Choose some with `structures`.")
    if not found:
        raise InputError(f"{origin}: every mask is empty. Give scans with at least one structure marked.")
    for name, values in wanted.items():
        if found.isdisjoint(values):
            raise InputError(f"structures.{name}: no source mask has {values}. They hold {sorted(found)}.")
    names = {values[0]: name for name, values in labels.items() if len(values) == 1 and not name.isdecimal()}
    return wanted or {names.get(value, str(value)): [value] for value in sorted(found)}


def find_regions(labels: Structures) -> Structures:
    """What to score in place of single values, if nnU-Net's labels are regions, which may overlap."""
    labels = {name: values for name, values in labels.items() if name != "ignore" and any(values)}
    return labels if any(len(values) > 1 for values in labels.values()) else {}


def nnunet_labels(folder: Path) -> Structures:
    """Version 2 of `dataset.json` maps names to a value or a region of several; version 1 maps values to names."""
    if not (file := folder / "dataset.json").is_file():
        return {}
    with reading(file, "nnU-Net's description", "Its `labels` must pair names with whole numbers."):
        labels = json.loads(read_text(file)).get("labels", {})
        if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
            labels = {name: key for key, name in labels.items()}
        return {name: np.array(values, int, ndmin=1).tolist() for name, values in labels.items()}


def to_classes(mask: Array, structures: Structures) -> Array:
    """Values that belong to no structure become background."""
    classes = np.zeros_like(mask, dtype=np.uint8)
    for index, values in enumerate(structures.values(), 1):
        classes[covered(mask, values)] = index
    return classes


def to_values(classes: Array, structures: Structures) -> Array:
    """In the smallest integer type that holds them."""
    values = np.array([0, *(group[0] for group in structures.values())])
    fitting = (kind for kind in (np.uint8, np.int16, np.int32) if np.array_equal(values.astype(kind), values))
    return values.astype(next(fitting, np.int64))[classes]
