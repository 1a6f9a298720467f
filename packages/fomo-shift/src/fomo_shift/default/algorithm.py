"""The default recipe: one translation, and then one for each class, each with the checks that it must pass."""

import numpy as np
from da_core import Candidate, Check
from da_core.data import Array

from fomo_shift.default.label_shift import Shift
from fomo_shift.default.partition import Partition, Probabilities
from fomo_shift.default.pseudo_labels import PRIOR_ROWS, class_shift
from fomo_shift.maps import IDENTITY, Map, Translation
from fomo_shift.recipes import Default


def translations(
    partition: Partition, shift: Shift, head: Probabilities | None, settings: Default
) -> tuple[list[Candidate[Map]], dict[str, float]]:
    """The candidates, and the shares of answers that moving each class changes, if it came to that."""
    far = ": so far that much of the loss will probably remain" if shift.unexplained >= 1 else ""
    found = f"The target lies {shift.unexplained:.2f} standard deviations from any class mix of the reference{far}."
    translation, checks = Translation(-shift.acquisition), shift.checks(settings.least_shift)
    first = Candidate[Map]("translation", translation, f"{found} One translation moves it back.", checks)
    if first.objection or head is None or partition.columns is None or not settings.by_class:
        return [first], {}

    def cells(rows: Array) -> Array:
        return np.asarray(head(rows)[:, partition.columns], np.float32)

    pseudo_labels, name = cells(translation(partition.target)), "a translation for each class"
    rows = np.sum(np.bincount(pseudo_labels.argmax(1)) ** 2) / len(pseudo_labels)
    meaning, objection = "Target rows in the class of a typical row", "There are too few rows a class."
    enough = Check("rows_a_class", meaning, rows, at_least=PRIOR_ROWS, objection=objection)
    if not enough.passed:
        return [first, Candidate(name, IDENTITY, "", [enough])], {}

    by_class = class_shift(partition, partition.target, shift.acquisition, pseudo_labels)
    at_home = cells(partition.reference)
    rehearsed = class_shift(partition, partition.reference, np.zeros_like(shift.acquisition), at_home)
    away = float(np.mean(pseudo_labels.argmax(1) != cells(by_class(partition.target)).argmax(1)))
    home = float(np.mean(at_home.argmax(1) != cells(rehearsed(partition.reference)).argmax(1)))
    # At home every changed answer is a harm. If half of the target's changes are of that kind, nothing is gained.
    meaning = "Share of answers that a rehearsal changes in the reference, against half of the share in the target"
    objection = "It would disturb the head's answers, as it did in a rehearsal on the reference."
    rehearsal = Check("changed_in_reference", meaning, home, at_most=away / 2, objection=objection)
    second = Candidate[Map](name, by_class, f"{found} Each class is moved back on its own.", [enough, rehearsal])
    return [first, second], {"changed_in_target": away, "changed_in_reference": home}
