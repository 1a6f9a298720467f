"""The default recipe: the most specific correction that the evidence supports, or none."""

from dataclasses import dataclass, field

import numpy as np
from da_core.data import Array

from fomo_shift.default.label_shift import Evidence
from fomo_shift.default.partition import Partition, Probabilities
from fomo_shift.default.pseudo_labels import PRIOR_ROWS, class_shift
from fomo_shift.maps import Identity, Map, Translation
from fomo_shift.recipes import Default


@dataclass(frozen=True)
class Choice:
    correction: Map
    reason: str
    rehearsal: dict[str, float] = field(default_factory=dict)


def choose(partition: Partition, evidence: Evidence, head: Probabilities | None, settings: Default) -> Choice:
    if doubt := evidence.doubt(settings.least_shift):
        return Choice(Identity(), doubt)
    found, translation = evidence.finding, Translation(-evidence.acquisition)
    if head is None or partition.columns is None or not settings.by_class:
        return Choice(translation, f"{found} One translation moves it back.")

    def cells(rows: Array) -> Array:
        return np.asarray(head(rows)[:, partition.columns], np.float32)

    translated = cells(translation(partition.target))
    shares = np.bincount(translated.argmax(1)) / len(translated)
    if len(translated) * np.sum(shares**2) <= PRIOR_ROWS:
        return Choice(translation, f"{found} One translation moves it back: there are too few rows for one a class.")

    by_class = class_shift(partition, partition.target, evidence.acquisition, translated)
    at_home = cells(partition.reference)
    rehearsed = class_shift(partition, partition.reference, np.zeros_like(evidence.acquisition), at_home)
    rehearsal = {
        "changed_in_target": _changed(translated, cells(by_class(partition.target))),
        "changed_in_reference": _changed(at_home, cells(rehearsed(partition.reference))),
    }
    # At home every changed answer is a harm. If half of the target's changes are of that kind, nothing is gained.
    if 2 * rehearsal["changed_in_reference"] > rehearsal["changed_in_target"]:
        why = "one for each class would disturb the head's answers, as it did in a rehearsal on the reference"
        return Choice(translation, f"{found} One translation moves it back: {why}.", rehearsal)
    return Choice(by_class, f"{found} Each class is moved back on its own.", rehearsal)


def _changed(before: Array, after: Array) -> float:
    return float(np.mean(before.argmax(1) != after.argmax(1)))
