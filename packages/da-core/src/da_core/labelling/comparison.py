"""Two models on one target: which cases to label, and what their labels say of the gain."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from da_core.data import Array, Unlabelled
from da_core.evaluation.task import Task
from da_core.labelling.sheets import Sheet
from da_core.models.predictor import Predictor
from da_core.verdict import Verification

LEAST_GROUPS = 3


@dataclass
class Comparison:
    """For masks and boxes, where every case tells something: an even sample, and a jackknife over its groups.

    `open_rows` are the target's rows whose labels neither model has learned. The gain is over those.
    """

    task: Task
    model: Predictor
    rival: Predictor
    target: Unlabelled[Any]
    open_rows: Array
    device: str

    def to_verify(self, count: int, sheet: Sheet | None, random: np.random.Generator) -> Array:
        """Evenly spaced from a random start: group by group, or else along the direction in which cases differ most."""
        rows = random.permutation(self.unlabelled(sheet))[: 100 * count]
        if len(rows) <= count:
            return rows
        data = self.target.take(rows)
        x = self.model.embed(data, self.device)
        place = np.linalg.svd(x - x.mean(0), full_matrices=False)[0][:, 0]
        order = np.lexsort([place, np.array(data.groups) if data.groups else place])
        return rows[order[((np.arange(count) + random.random()) * len(rows) / count).astype(int)]]

    def to_learn(self, count: int, sheet: Sheet | None, random: np.random.Generator) -> Array:
        return self.to_verify(count, sheet, random)

    def verified(self, sheet: Sheet, fair: Array) -> Verification:
        """`fair` marks the labels that may stand for unlabelled cases."""
        from scipy.special import stdtrit

        truth = sheet.truth
        after, before = (self.task.score(m.predict(truth.inputs, self.device), truth) for m in (self.model, self.rival))
        others = [np.flatnonzero(truth.groups != group) for group in np.unique(truth.groups)]
        unseen = 1 - len(sheet) / len(self.open_rows)

        def margin(scores: Any) -> float:
            if not unseen or len(others) < LEAST_GROUPS:
                return math.inf if unseen else 0
            variance = unseen * (len(others) - 1) * np.nanvar([scores(rows) for rows in others])
            return float(stdtrit(len(others) - 1, 0.975) * np.sqrt(variance))

        gain, score = after.headline - before.headline, after.headline
        wide = margin(lambda rows: after.resample(rows) - before.resample(rows))
        prefix = f"{next(iter(after.metrics))}/"
        by_class = {name: value - before.metrics.get(name, value) for name, value in after.metrics.items()}
        return Verification(
            gain=gain,
            gain_low=max(gain - wide, -100),
            gain_high=min(gain + wide, 100),
            measure=self.task.measure,
            labels=len(sheet),
            more_labels=labels_wanted(gain, wide, len(sheet), len(self.open_rows)),
            score=(score, max(score - margin(after.resample), 0), min(score + margin(after.resample), 100)),
            worse_classes=losses({n.removeprefix(prefix): v for n, v in by_class.items() if n.startswith(prefix)}),
            remarks=["The labelled cases are taken as a random sample of the target."] if unseen else [],
        )

    def widened(self, found: Verification, least: float, sheet: Sheet) -> Verification:
        """With a margin of at least `least` on the gain, for what the jackknife cannot see."""
        return replace(
            found,
            gain_low=max(min(found.gain_low, found.gain - least), -100),
            gain_high=min(max(found.gain_high, found.gain + least), 100),
            more_labels=found.more_labels or labels_wanted(found.gain, least, len(sheet), len(self.open_rows)),
        )

    def unlabelled(self, sheet: Sheet | None) -> Array:
        return np.setdiff1d(self.open_rows, sheet.rows) if sheet else self.open_rows


def labels_wanted(gain: float, margin: float, labelled: int, cases: int) -> int:
    """How many more labels would bring the margin well below a gain of this size. Its square goes as 1/n − 1/N."""
    if labelled >= cases or abs(gain) > margin or not margin:
        return 0
    if not labelled or math.isinf(margin):
        return min(cases - labelled, max(LEAST_GROUPS, labelled))
    return math.ceil(1 / (1 / cases + (1 / labelled - 1 / cases) * (gain / margin) ** 2 / 2) - 1e-9) - labelled


def losses(changes: dict[str, float]) -> dict[str, float]:
    """The classes that lost enough to show in one decimal, the worst first."""
    return {name: float(changes[name]) for name in sorted(changes, key=changes.__getitem__) if changes[name] <= -0.05}
