"""Two classifiers on one target. Their accuracies differ only through the cases on which their answers do."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from da_core.data import Array
from da_core.evaluation.classification import Predictions
from da_core.evaluation.task import Classification
from da_core.labelling.comparison import Comparison, labels_wanted, losses
from da_core.labelling.quadrature import herded, mean_of_the_rest, outcome_kernel
from da_core.labelling.representatives import representatives
from da_core.labelling.sheets import Sheet
from da_core.verdict import Verification

# So many rows stand for a larger pool, and so many more show the graph around them.
MOST_ROWS = 1500
LEAST_FOR_A_SCORE = 10


class Total(NamedTuple):
    """A sum over cases, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass
class ClassComparison(Comparison):
    task: Classification

    def __post_init__(self) -> None:
        after, before = (model.predict(self.target, self.device) for model in (self.model, self.rival))
        self.classes = list(dict.fromkeys([*after.classes, *before.classes]))
        (self.after, ours), (self.before, theirs) = map(self._aligned, (after, before))
        self.probabilities = ours, theirs
        self.differ, self.order = self.after != self.before, np.random.default_rng(0).permutation(len(self.target))
        self.groups = np.unique(self.target.groups or self.order, return_inverse=True)[1]

    def to_verify(self, count: int, sheet: Sheet | None, random: np.random.Generator) -> Array:
        """Cases on which the models differ. Once there are none left, labels can still tell the score itself."""
        rows = self.unlabelled(sheet)
        differing = self.differ[rows].any()
        if len(rows := rows[self.differ[rows] == differing]) <= count:
            return rows
        taken = sheet.rows[self.differ[sheet.rows] == differing][:MOST_ROWS] if sheet else rows[:0]
        rows = np.r_[taken, self._some(rows, max(MOST_ROWS, 2 * count))]
        kernel = self._kernel(rows) + (self.groups[rows, None] == self.groups[rows])
        return rows[herded(kernel, count, len(taken), random)]

    def to_learn(self, count: int, sheet: Sheet | None, random: np.random.Generator) -> Array:
        taken, x = np.setdiff1d(self.order, self.unlabelled(sheet)), self.model.embed(self.target, self.device)
        return representatives(x, self.probabilities[0], count, taken, int(random.integers(2**32)))

    def verified(self, sheet: Sheet, fair: Array) -> Verification:
        truth, rows, points = self.task.positions(sheet, self.classes), sheet.rows, 100 / len(self.open_rows)
        if not self.target.groups:  # a sheet may name patients that the target does not
            self.groups[rows] = len(self.groups) + np.unique(sheet.truth.groups, return_inverse=True)[1]
        right, differ = self.after[rows] == truth, self.differ[rows]
        change = right - (self.before[rows] == truth).astype(float)
        gain, right_of_differing = self._totals(sheet, fair, True, change, 2 * right - 1)
        differing, unlabelled, score = int(self.differ[self.open_rows].sum()), self.unlabelled(sheet), None
        if np.sum(fair & ~differ) >= LEAST_FOR_A_SCORE or self.differ[unlabelled].all():
            both = np.array([right_of_differing, *self._totals(sheet, fair, False, 2 * right - 1)])
            value, (_, below, above) = both[:, 0].sum(), np.linalg.norm(both - both[:, :1], axis=0)
            score = tuple(50 + points * float(end) / 2 for end in (value, value - below, value + above))
        # A label on a differing case stands for as many of them as there are to each label.
        labelled, others = int(np.sum(differ & fair)), differing - int(np.sum(differ & ~fair))
        weight = np.where(fair, others / max(labelled, 1), 1)
        by_class = {name: points * (weight * change)[truth == at].sum() for at, name in enumerate(self.classes)}
        margin = gain.value - gain.low if gain.value > 0 else gain.high - gain.value
        remarks = [f"The two models differ on {differing} of {len(self.open_rows)} cases."]
        if len(unlabelled) and np.any(sheet.picked_for == ""):
            remarks.append("Labels that `pick` did not choose are taken as a random sample of the target.")
        return Verification(
            gain=points * gain.value,
            gain_low=points * gain.low,
            gain_high=points * gain.high,
            measure=self.task.measure,
            labels=len(sheet),
            more_labels=labels_wanted(gain.value, margin, labelled, others),
            score=score,
            worse_classes=losses(by_class),
            remarks=remarks,
        )

    def _totals(self, sheet: Sheet, fair: Array, differing: bool, *outcomes: Array) -> list[Total]:
        """Sums of outcomes from −1 to 1 over the cases on which the models differ, or over the others."""
        inside, rest = self.differ[sheet.rows] == differing, self.unlabelled(sheet)
        if not (count := len(rest := rest[self.differ[rest] == differing])):
            return [Total(*[float(y[inside].sum())] * 3) for y in outcomes]
        used = np.isin(sheet.rows, self._some(sheet.rows[inside & fair], MOST_ROWS))
        rows = np.r_[sheet.rows[used], self._some(rest, MOST_ROWS)]
        kernel, totals = self._kernel(rows), []
        for y in outcomes:
            mean, margin = mean_of_the_rest(kernel, self.groups[rows], y[used])
            totals.append(Total(*(y[inside].sum() + count * np.clip(mean + margin * np.r_[0, -1, 1], -1, 1)).tolist()))
        return totals

    def _some(self, rows: Array, most: int) -> Array:
        """A random part, which is the same for `pick` and `verify`."""
        return self.order[np.isin(self.order, rows)][:most]

    def _kernel(self, rows: Array) -> Array:
        seen = np.r_[rows, self._some(np.setdiff1d(self.order, rows), MOST_ROWS)]
        answer = np.eye(len(self.classes), dtype=np.float32)
        signs = answer[self.after[rows]] - self.differ[rows, None] * answer[self.before[rows]]
        x = self.model.embed(self.target.take(seen), self.device)
        return outcome_kernel(np.asarray(x, np.float32), signs, [own[seen] for own in self.probabilities])

    def _aligned(self, answers: Predictions) -> tuple[Array, Array]:
        """Answers and probabilities, by position among both models' classes."""
        columns = np.array([self.classes.index(name) for name in answers.classes])
        probabilities = np.zeros((len(self.target), len(self.classes)), np.float32)
        probabilities[:, columns] = answers.probabilities
        return columns[answers.positions], probabilities
