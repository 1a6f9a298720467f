"""Classes that are grades: their order, which is never the alphabet's, and the samples that have none."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from da_core.console import note_left_out
from da_core.data import Array, Labelled, tables, with_classes
from da_core.data.columns import heading
from da_core.errors import InputError

# The international scale of diabetic retinopathy, whose words other scales share.
_SCALE = (
    r"(no|none|normal|healthy|noapparent|absent)",
    r"mild",
    r"moderate",
    r"severe",
    r"(p(?=dr)|proliferate|proliferative)",
)
_DISEASE = r"(np|nonproliferative)?(dr|(diabetic)?retinopathy)?"
_UNGRADABLE = r"\d*((un|non|not)(grade?able|graded|readable|assessable)|(poor|bad|insufficient)quality)"


def in_grade_order(classes: Sequence[str]) -> list[str] | None:
    """`classes` from the lowest grade to the highest, or None if their names do not tell.

    >>> in_grade_order(["Mild", "No_DR", "Proliferate_DR"])
    ['No_DR', 'Mild', 'Proliferate_DR']
    """
    stems = {re.sub(r"\d+", "", heading(name)) for name in classes}
    # Words go before prefixes: some exports number the classes in alphabetical order.
    rules: list[Callable[[str], float | None]] = [_value, severity, _prefix, *([_numeral] if len(stems) == 1 else [])]
    for rule in rules:
        ranked = {rank: name for name in classes if (rank := rule(name)) is not None}
        if len(ranked) == len(classes):
            return [ranked[rank] for rank in sorted(ranked)]
    return None


def severity(name: str) -> int | None:
    """The grade from 0 to 4 that words such as `No_DR`, `mild_npdr` or `PDR` stand for."""
    words = re.sub(r"[\W\d_]", "", name.casefold())
    return next((grade for grade, word in enumerate(_SCALE) if re.fullmatch(word + _DISEASE, words)), None)


def is_ungradable(label: str) -> bool:
    return bool(re.fullmatch(_UNGRADABLE, heading(label)))


def gradable(data: Labelled[list[Path], Array], codes: Collection[str] = ()) -> Labelled[list[Path], Array]:
    """`data` without the images whose label is a word such as `ungradable`, or one of `codes`.

    The general reader keeps these, since to a model of image quality `ungradable` is a class like any other.
    """
    names = np.array(data.classes)[data.labels]
    dropped = [name for name in data.classes if name in codes or is_ungradable(name)]
    rows = np.flatnonzero(~np.isin(names, dropped)).tolist()
    if not rows:
        raise InputError(f"{data.inputs.origin}: every image is marked ungradable. Give images with grades.")
    note_left_out(data.inputs.origin, len(data) - len(rows), f"labelled {' or '.join(dropped)}")
    return with_classes(data.inputs.at(rows, [data.inputs.items[row] for row in rows]), names[rows].tolist())


def _value(name: str) -> float | None:
    return float(name.replace(",", ".")) if tables.is_number(name) else None


def _prefix(name: str) -> int | None:
    """`2_moderate` or `02 - moderate`."""
    return int(match[1]) if (match := re.match(r"(\d+)([\s_.:)-]+[^\W\d]|$)", name)) else None


def _numeral(name: str) -> int | None:
    """`grade 2` or `R2`, among names that differ in nothing else."""
    return int(numbers[0]) if len(numbers := re.findall(r"\d+", name)) == 1 else None
