"""Labelled and unlabelled data are different types, so adaptation code has no way to reach a target label."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from da_core.errors import InputError

Array = NDArray[Any]
# What a verb takes as data: a path, or samples in memory, or with labels the pair (samples, labels).
type Data = Path | str | Any


@dataclass(frozen=True)
class Unlabelled[X]:
    """`items` holds one entry an id: file paths, or the rows of an array. `origin` is what the user named.

    `groups` says, if the input does, which samples come from one patient or slide. `columns` are the headings of
    a table whose columns have names rather than numbers.
    """

    origin: Path
    ids: Sequence[str]
    items: X
    groups: Sequence[str] | None = None
    columns: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def at[Z](self, rows: Iterable[int], items: Z) -> "Unlabelled[Z]":
        """The samples at `rows`, given their items."""
        rows = list(rows)
        groups = self.groups and [self.groups[row] for row in rows]
        return Unlabelled(self.origin, [self.ids[row] for row in rows], items, groups, self.columns)

    def take(self, rows: Sequence[int] | Array) -> "Unlabelled[X]":
        """The samples at `rows`."""
        return self.at(rows, _taken(self.items, rows))


@dataclass(frozen=True)
class Labelled[X, Y]:
    """Inputs with one label each: a position in `classes`, a mask file or boxes.

    Samples that share an entry of `groups` (a patient, a slide) are not independent.
    """

    inputs: Unlabelled[X]
    labels: Y
    classes: tuple[str, ...]
    groups: Array

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Sequence[int] | Array) -> "Labelled[X, Y]":
        return Labelled(self.inputs.take(rows), _taken(self.labels, rows), self.classes, self.groups[rows])


def _taken(values: Any, rows: Sequence[int] | Array) -> Any:
    return values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]


def require_one_spelling(classes: Iterable[str], origin: Path) -> None:
    """`Dog` beside `dog` is a slip that would split a class. Single letters may differ by case on purpose."""
    spellings: dict[str, str] = {}
    for name in classes:
        if len(name) > 1 and (other := spellings.setdefault(name.casefold().rstrip(". \0"), name)) != name:
            raise InputError(f"{origin}: has the classes {other!r} and {name!r}. Spell them alike, or apart.")


def with_classes[X](inputs: Unlabelled[X], names: Sequence[str]) -> Labelled[X, Array]:
    """Attach one class name a sample. Classes sort as numbers when all are whole numbers, otherwise as text."""
    found = sorted(set(names))  # sorted, since `01` and `1` tie as numbers
    require_one_spelling(found, inputs.origin)
    classes = sorted(found, key=int if all(name.removeprefix("-").isdecimal() for name in found) else str)
    position = {name: index for index, name in enumerate(classes)}
    labels = np.array([position[name] for name in names], dtype=np.int64)
    return Labelled(inputs, labels, tuple(classes), np.asarray(inputs.groups or range(len(inputs))))
