"""Between the values in the user's masks and the network's classes: 0 for the background, then 1, 2, …"""

import json
from functools import reduce
from pathlib import Path

import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.errors import reading

from olva.layouts import MaskedScans
from olva.nifti import Volume
from olva.recipes import MOST_STRUCTURES, Structures


def values_in(mask: Array, path: Path) -> list[int]:
    if len(values := np.unique(mask[mask != 0])) > MOST_STRUCTURES:
        raise InputError(f"{path}: holds more than {MOST_STRUCTURES} values. Is it a scan rather than a mask?")
    return values.tolist()


def covered(mask: Array, values: list[int]) -> Array:
    return reduce(np.logical_or, (mask == value for value in values))


def find_structures(source: MaskedScans, wanted: Structures) -> Structures:
    """The structures that the user named, or else one for each value in the masks, under nnU-Net's name for it."""
    found = {value for path in source.labels for value in values_in(Volume.open(path).labels(), path)}
    if len(found) > MOST_STRUCTURES and not wanted:
        raise InputError(f"{source.inputs.origin}: the masks hold {len(found)} values. Choose some with `structures`.")
    if not found:
        raise InputError(f"{source.inputs.origin}: every mask is empty. Give scans with at least one structure marked.")
    for name, values in wanted.items():
        if found.isdisjoint(values):
            raise InputError(f"structures.{name}: no source mask has {values}. They hold {sorted(found)}.")
    if wanted:
        return wanted
    names = _nnunet_names(source.inputs.origin / "dataset.json")
    if ignored := [value for value in found if names.get(value) == "ignore"]:
        raise InputError(
            f"{source.inputs.origin}: its masks use nnU-Net's ignore label, {ignored[0]}, but olva needs every voxel "
            "labelled. Give only scans with whole masks."
        )
    return {names.get(value, str(value)): [value] for value in sorted(found)}


def _nnunet_names(file: Path) -> dict[int, str]:
    """The name of each value. Version 2 maps names to values, or to regions of several; version 1 the other way."""
    if not file.is_file():
        return {}
    with reading(file, "nnU-Net's description", "Its `labels` must pair names with whole numbers."):
        pairs = json.loads(file.read_bytes()).get("labels", {}).items()
        single = [pair for pair in pairs if not isinstance(pair[1], list)]
        names = {int(a): b for a, b in (pair if pair[0].isdecimal() else pair[::-1] for pair in single)}
    distinct = len(set(names.values())) == len(names) and not any(str(name).isdecimal() for name in names.values())
    return names if distinct else {}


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
