"""The task: images with grades, scored by accuracy, quadratic kappa, and how well referable disease is found."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from da_core import InputError, Scores
from da_core.data import Array, Data, Labelled, Unlabelled
from da_core.data.samples import images_of
from da_core.data.tables import class_name
from da_core.evaluation.classification import Predictions, class_scores
from da_core.evaluation.grades import gradable, in_grade_order, is_ungradable, severity
from da_core.evaluation.task import Classification
from da_core.labelling.sheets import Sheet

from gues.default.steps import REFERABLE, quadratic_kappa
from gues.io.black_box import RETINOPATHY


class Grading(Classification):
    comparison = "gues.comparison:GradeComparison"

    def unlabelled(self, given: Data) -> Unlabelled[Any]:
        images_of(data := super().unlabelled(given))
        return data

    def labelled(self, given: Data, splits: Sequence[str]) -> Labelled[Any, Array]:
        images_of((data := super().labelled(given, splits)).inputs)
        return gradable(data)

    def positions(self, sheet: Sheet, classes: Sequence[str]) -> Array:
        """−1 for an ungradable image."""
        names = tuple("other" if is_ungradable(name) else name for name in sheet.truth.classes)
        return super().positions(replace(sheet, truth=replace(sheet.truth, classes=names)), classes)

    def class_called(self, label: str, classes: Sequence[str]) -> str | None:
        """Also by its grade, as `2`, `Grade 2` or `moderate`. A word is a number only on the scale from 0 to 4."""
        if exact := super().class_called(label, classes):
            return exact
        if (word := severity(label)) is not None and any(severity(name) is not None for name in classes):
            alike = [name for name in classes if severity(name) == word and _grade_in(label) == word]
        else:
            grades = [_grade_in(name) for name in classes]
            fits = None not in grades and (word is None or set(grades) == set(range(len(RETINOPATHY))))
            alike = [name for name, grade in zip(classes, grades, strict=True) if fits and grade == _grade_in(label)]
        return alike[0] if len(alike) == 1 else None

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


def grade_values(classes: Sequence[str]) -> dict[str, int]:
    """The number of each grade, so that `Moderate` meets `2`. Empty if the names tell no order."""
    order = in_grade_order(classes) or []
    values = [int(name) if name.isdecimal() else severity(name) for name in order]
    known = [value for value in values if value is not None]
    return dict(zip(order, known if len(set(known)) == len(order) else range(len(order)), strict=True))


def _grade_in(name: str) -> int | None:
    """By its number or its word. None if it has neither, or if they disagree, as in `0_Mild`."""
    word = severity(name)
    if word is None:
        number = re.fullmatch(r"(?:grade|level|stage|class|dr|r)?[\s_]*(\d+)\.?", class_name(name).casefold())
        return int(number[1]) if number else None
    return word if all(int(number) == word for number in re.findall(r"\d+", name)) else None
