"""Another tool's masks, as a rival for `pick` and `verify`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from da_core import InputError, Predictor
from da_core.data import Array
from da_core.storage.model_folder import State

from olva.io.layouts import Scans, read_masks
from olva.io.nifti import Volume, labels_for
from olva.io.structures import covered, values_in
from olva.model import Mask, Masks, Model

COMPARED = 3


@dataclass(frozen=True)
class Recorded(Predictor):
    """`files` has a mask for each id, in the values of `model`."""

    model: Model
    files: dict[str, Path]

    @classmethod
    def read(cls, folder: Path, target: Scans, model: Model) -> Self:
        """Another numbering would pass for a poor rival, so the first few masks are compared with the model's."""
        rival, some = cls(model, read_masks(folder, target)), target.take(range(min(len(target), COMPARED)))
        pairs = zip(model.predict(some), rival.predict(some), strict=True)
        swaps = [_swapped(model, np.asarray(a.image.dataobj), np.asarray(b.image.dataobj), folder) for a, b in pairs]
        if swap := min(set.intersection(*swaps), default=None):
            raise InputError(f"{folder}: marks as {swap[1]} what the model marks as {swap[0]}. Renumber its masks.")
        return rival

    def predict(self, data: Scans, device: str = "auto") -> Masks:
        scans = [Volume.open(file) for file in data.items]

        def read(row: int) -> Mask:
            return Mask(
                scans[row].mask_image(labels_for(scans[row], self.files[data.ids[row]], predicted=True)), np.nan
            )

        return Masks(self.model, scans, read)

    def state(self) -> State:
        return {"files": self.files}, {}


def _swapped(model: Model, ours: Array, theirs: Array, folder: Path) -> set[tuple[int, int]]:
    """Each structure's value, and another under which the rival has drawn the same thing."""
    found, values = set(), values_in(theirs, folder, {})
    for group in model.structures.values():
        inside = theirs[drawn := covered(ours, group)]
        for value in values.difference(group).intersection(np.unique(inside).tolist()):
            if 2 * np.count_nonzero(inside == value) > 0.7 * (drawn.sum() + np.count_nonzero(theirs == value)):
                found.add((group[0], value))
    return found
