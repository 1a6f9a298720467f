"""Prototypes as named arrays, and back. Format 1 had one mean a class, and a fixed cosine as the threshold."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
from da_core.data import Array
from da_core.storage.model_folder import prefixed, under

from noisy_unida.default.prototypes import Classes, Neighbours, Prototypes, Space, Threshold

FORMAT_1_VOTERS = 3


@dataclass(frozen=True)
class FixedCosine:
    cosine: Array

    def __call__(self, scores: Array) -> Array:
        return self.cosine - scores.max(1)


def as_arrays(prototypes: Prototypes) -> dict[str, Array]:
    parts = (prefixed(name, vars(part)) for name, part in vars(prototypes).items() if part)
    return {name: array for part in parts for name, array in part.items()}


def from_arrays(arrays: Mapping[str, Array]) -> Prototypes:
    if "means" in arrays:
        return _from_format_1(arrays)
    space, classes, cut, near = (under(field.name, arrays) for field in fields(Prototypes))
    threshold = FixedCosine(**cut) if "cosine" in cut else Threshold(**cut)
    return Prototypes(Space(**space), Classes(**classes), threshold, Neighbours(**near) if near else None)


def _from_format_1(old: Mapping[str, Array]) -> Prototypes:
    width, means = old["basis"].shape[1], old["means"]
    space = Space(old["centre"], old["basis"], np.eye(width + 1, width, dtype=np.float32), np.zeros_like(means[0]))
    votes = np.full(FORMAT_1_VOTERS, old["reach"] / FORMAT_1_VOTERS, np.float32)
    near = Neighbours(old["anchors"], old["consensus"], votes, old["closeness"]) if len(old["anchors"]) else None
    return Prototypes(space, Classes(means, means[:, None]), FixedCosine(old["threshold"]), near)
