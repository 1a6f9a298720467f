"""The paper's experimental protocol: label noise, and which classes each domain has."""

import re
from dataclasses import dataclass

import numpy as np
from da_core import InputError
from da_core.data import Array


@dataclass(frozen=True)
class ClassSplit:
    """The source has `common` and then `source_private`: pair noise follows that order. All else is target-private."""

    common: tuple[str, ...]
    source_private: tuple[str, ...]

    @property
    def source(self) -> tuple[str, ...]:
        return self.common + self.source_private


def _split(common: str, source_private: str) -> ClassSplit:
    return ClassSplit(tuple(common.split()), tuple(source_private.split()))


SPLITS = {
    "office": _split(
        "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector",
        "bike_helmet bookcase bottle desk_chair desk_lamp desktop_computer file_cabinet letter_tray mobile_phone "
        "paper_notebook",
    ),
    "office-home": _split(
        "Alarm_Clock Backpack Batteries Bed Bike Bottle Bucket Calculator Calendar Candles",
        "Chair Clipboards Computer Couch Curtains",
    ),
    "visda": _split("aeroplane bicycle bus car horse knife", "motorcycle person plant"),
}


def corrupt(labels: Array, classes: int, noise: str, seed: int) -> Array:
    """Flip each label once, independently. `P20` sends 20% to the next class; `S45` sends 45% to any other."""
    if not re.fullmatch(r"[PS]\d\d?", noise):
        raise InputError(f"The noise {noise!r} is not P (pair) or S (symmetric) and a percentage, such as P20.")
    random = np.random.default_rng(seed)
    flipped = random.random(len(labels)) < int(noise[1:]) / 100
    step = 1 if noise[0] == "P" else random.integers(1, classes, len(labels))
    return (labels + flipped * step) % classes
