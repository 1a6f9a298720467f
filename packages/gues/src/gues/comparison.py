"""Two graders on one target, by the mean of accuracy and quadratic kappa.

That score depends only on how many images have each triple of grades: the model's, the rival's and the true one. The
first two are known for all images. The labels give a posterior for the third, in each cell that the first two make.
"""

from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.labelling.class_comparison import ClassComparison
from da_core.labelling.comparison import labels_wanted, losses
from da_core.labelling.sheets import Sheet
from da_core.verdict import Verification

from gues.grading import grade_values

DRAWS = 2000
# The say of a label in a cell that is one grade away, and the number of imagined labels in each cell.
NEIGHBOURLY, IMAGINED = 0.05, 0.3
# A bootstrap cannot draw the rare errors that the labels missed: unwidened, 90% of its intervals held on real data.
WIDER = 1.25
MOST_GRADES = 12  # the cost grows with the cube


@dataclass
class GradeComparison(ClassComparison):
    """Classes whose names tell no order are compared by accuracy."""

    def __post_init__(self) -> None:
        super().__post_init__()
        values = grade_values(self.classes) if len(self.classes) <= MOST_GRADES else {}
        self.grades = np.array([values[name] for name in self.classes if values], float)

    def to_verify(self, count: int, sheet: Sheet | None, random: np.random.Generator) -> Array:
        """Most of them where the two grades lie far apart. Kappa depends a little on the other images too."""
        if not len(self.grades):
            return super().to_verify(count, sheet, random)
        rows = random.permutation(self.unlabelled(sheet))
        gaps = self.grades[self.after[rows]] - self.grades[self.before[rows]]
        order = np.lexsort([self.after[rows], gaps])
        return rows[order][evenly(1 + 2 * (gaps[order] != 0) + 2 * np.abs(gaps[order]), count, random)]

    def to_learn(self, count: int, sheet: Sheet | None, random: np.random.Generator) -> Array:
        """Evenly along the expected grade, since the labels must also tell how common each grade is."""
        if not len(self.grades):
            return super().to_learn(count, sheet, random)
        rows = random.permutation(self.unlabelled(sheet))
        rows = rows[np.argsort(self.probabilities[0][rows] @ self.grades, kind="stable")]
        return rows[evenly(np.ones(len(rows)), count, random)]

    def verified(self, sheet: Sheet, fair: Array) -> Verification:
        if not len(self.grades):
            return super().verified(sheet, fair)
        truth, rest = self.task.positions(sheet, self.classes), self.unlabelled(sheet)
        triples = np.column_stack([self.after[sheet.rows], self.before[sheet.rows], truth])
        groups = self.groups[sheet.rows] if self.target.groups else sheet.truth.groups
        counts = drawn_counts(triples, fair, groups, np.c_[self.after[rest], self.before[rest]], self.grades)
        ours, theirs = counts.sum(2), counts.sum(1)
        scores = mean_scores(ours, self.grades)
        gain, low, high = interval(scores - mean_scores(theirs, self.grades))
        by_class = 100 * (ours - theirs).mean(0).diagonal() / len(self.open_rows)
        remarks = [f"The two models differ on {self.differ[self.open_rows].sum()} of {len(self.open_rows)} cases."]
        if ungradable := np.sum(truth < 0):
            remarks.append(f"The scores are for images that can be graded, unlike {ungradable} of these cases.")
        if len(rest) and np.any(sheet.picked_for == ""):
            remarks.append("Labels that `pick` did not choose are taken as a random sample of the target.")
        margin, labelled = gain - low if gain > 0 else high - gain, int(fair.sum())
        return Verification(
            gain=gain,
            gain_low=low,
            gain_high=high,
            measure="agreement (the mean of accuracy and kappa)",
            labels=len(sheet),
            more_labels=labels_wanted(gain, margin, labelled, labelled + len(rest)),
            score=interval(scores) if labelled or not len(rest) else None,
            worse_classes=losses(dict(zip(self.classes, by_class, strict=True))),
            remarks=remarks,
        )


def evenly(weights: Array, count: int, random: np.random.Generator) -> Array:
    """`count` different positions at even steps from a random start, with chances in proportion to `weights`."""
    if count >= len(weights):
        return np.arange(len(weights))
    chances = np.zeros(len(weights))
    while chances.sum() < count - 1e-6:  # none can be more than sure
        room = weights * (chances < 1)
        chances = np.minimum(chances + (count - chances.sum()) * room / room.sum(), 1)
    return np.searchsorted(np.cumsum(chances)[:-1], np.arange(count) + random.random())


def drawn_counts(triples: Array, fair: Array, groups: Array, unlabelled: Array, grades: Array) -> Array:
    """Draws × the model's grade × the rival's × the true one: how many images the target may have of each.

    `triples` are the labelled images, with −1 for an ungradable one, and `unlabelled` the others' pairs. A Bayesian
    bootstrap weighs the `fair` labels, a group at a time.
    """
    random, size = np.random.default_rng(0), len(grades)
    known, open_cells = np.zeros((size, size, size + 1)), np.zeros((size, size), int)
    np.add.at(known, tuple(triples.T), 1)
    np.add.at(open_cells, tuple(unlabelled.T), 1)
    weights = np.zeros((size, size, size + 1, DRAWS))
    for group in np.unique(groups[fair]):
        np.add.at(weights, tuple(triples[fair & (groups == group)].T), random.exponential(size=DRAWS))
    near = NEIGHBOURLY ** np.abs(np.subtract.outer(grades, grades))
    shares = np.einsum("ai,bj,ijtd->dabt", near, near, weights, optimize=True)
    shares[..., :size] += random.gamma(IMAGINED / size, size=(DRAWS, size, size, size)) + 1e-12
    return (known + random.multinomial(open_cells, shares / shares.sum(3, keepdims=True)))[..., :size]


def mean_scores(tables: Array, grades: Array) -> Array:
    """For confusion tables, draws × said × true: the mean of accuracy and quadratic kappa, in points."""
    tables, distances = tables / tables.sum((1, 2), keepdims=True).clip(1), np.subtract.outer(grades, grades) ** 2
    by_chance = np.sum(tables.sum(2) @ distances * tables.sum(1), axis=1)
    kappa = 1 - np.sum(tables * distances, axis=(1, 2)) / np.maximum(by_chance, 1e-12)
    return 50 * (np.trace(tables, axis1=1, axis2=2) + kappa)


def interval(draws: Array) -> tuple[float, float, float]:
    middle, low, high = np.quantile(draws, [0.5, 0.025, 0.975]).tolist()
    return middle, middle + WIDER * (low - middle), min(middle + WIDER * (high - middle), 100)
