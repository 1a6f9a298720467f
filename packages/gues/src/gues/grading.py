"""The task: images with grades, scored by accuracy, quadratic kappa, and how well referable disease is found."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from da_core import InputError, Scores
from da_core.data import Array, Data, Labelled, Unlabelled
from da_core.data.samples import images_of
from da_core.evaluation.classification import Predictions, class_scores
from da_core.evaluation.grades import gradable, in_grade_order, severity
from da_core.evaluation.task import Classification

from gues.default.steps import REFERABLE


class Grading(Classification):
    def unlabelled(self, given: Data) -> Unlabelled[Any]:
        images_of(data := super().unlabelled(given))
        return data

    def labelled(self, given: Data, splits: Sequence[str]) -> Labelled[Any, Array]:
        images_of((data := super().labelled(given, splits)).inputs)
        return gradable(data)

    def score(self, answers: Predictions, truth: Labelled[Any, Array]) -> Scores:
        """Classes whose names tell no order get the scores of plain classes, and no kappa."""
        if not (ours := grade_values(answers.classes)):
            return class_scores(answers, truth)
        theirs = ours if set(truth.classes) <= set(ours) else grade_values(truth.classes)
        # A model may have met no image of some grade, but not of the lowest or highest.
        low, high = min(ours.values()), max(ours.values())
        if odd := [name for name in truth.classes if not low <= theirs.get(name, -np.inf) <= high]:
            culprit = min(odd, key=lambda name: severity(name) is not None)  # a misspelt word hides the others' order
            raise InputError(
                f"{truth.inputs.origin}: has the grade {culprit!r}, but the model's are {', '.join(ours)}. "
                "Rename it, or label those images `ungradable` to leave them out."
            )
        true = np.array([theirs[name] for name in truth.classes])[truth.labels]
        said = np.array([ours[name] for name in answers.labels])

        def mean_score(rows: Array) -> float:
            return 50 * float(np.mean(said[rows] == true[rows]) + quadratic_kappa(true[rows], said[rows]))

        referable, referred = true >= REFERABLE, said >= REFERABLE
        metrics = {
            "accuracy_and_kappa": mean_score(np.arange(len(true))),
            "accuracy": 100 * float(np.mean(said == true)),
            "kappa": 100 * quadratic_kappa(true, said),
            "sensitivity": 100 * float(referred[referable].mean()) if referable.any() else np.nan,
            "specificity": 100 * float(1 - referred[~referable].mean()) if not referable.all() else np.nan,
            "images": len(true),
        }
        return Scores(metrics, truth.groups, mean_score)


def quadratic_kappa(true: Array, said: Array) -> float:
    """1 − E(t − s)² / the same for independent t and s; 1 where both are one and the same grade throughout."""
    by_chance = true.var() + said.var() + (true.mean() - said.mean()) ** 2
    return float(1 - np.mean((true - said) ** 2) / by_chance) if by_chance else 1.0


def grade_values(classes: Sequence[str]) -> dict[str, int]:
    """The number of each grade, so that `Moderate` meets `2`. Empty if the names tell no order."""
    order = in_grade_order(classes) or []
    values = [int(name) if name.isdecimal() else severity(name) for name in order]
    known = [value for value in values if value is not None]
    return dict(zip(order, known if len(set(known)) == len(order) else range(len(order)), strict=True))
