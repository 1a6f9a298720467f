"""Open-set scores, for a target that may hold classes which the model never learned."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from da_core import InputError, Scores
from da_core.console import notes
from da_core.data import Array, Labelled
from da_core.evaluation.classification import Predictions, recalls, true_names
from da_core.evaluation.task import Classification
from da_core.labelling.sheets import Sheet

UNKNOWN, SOURCE_UNKNOWN = "unknown", "unknown (source)"


class OpenSet(Classification):
    def score(self, answers: Predictions, truth: Labelled[object, Array]) -> Scores:
        return open_set_scores(answers, renamed(truth) if SOURCE_UNKNOWN in answers.classes else truth)

    def class_called(self, label: str, classes: Sequence[str]) -> str | None:
        return super().class_called(label, classes) or (UNKNOWN if label.casefold() == "other" else None)

    def positions(self, sheet: Sheet, classes: Sequence[str]) -> Array:
        """A name that is neither a class nor a near miss of one is a new class."""
        sheet = replace(sheet, truth=renamed(sheet.truth)) if SOURCE_UNKNOWN in classes else sheet
        typed = [sheet.truth.classes[at] for at in np.unique(sheet.truth.labels)]
        called = {name: self.class_called(name, classes) for name in typed}
        new = [name for name in typed if not (called[name] or _near_miss(name, classes))]
        if new and all(name in new or called[name] == UNKNOWN for name in typed):
            known = ", ".join(classes[:8])
            raise InputError(f"{sheet.places[0]}: no label names a class ({known}). If all are new, write `unknown`.")
        if new:
            notes.info("These labels name no source class, and count as unknown: %s", ", ".join(new))
        names = tuple(UNKNOWN if name in new else name for name in sheet.truth.classes)
        return super().positions(replace(sheet, truth=replace(sheet.truth, classes=names)), classes)


def _near_miss(label: str, classes: Sequence[str]) -> bool:
    """Within about one letter in five of a class, or one in a short name. Another number is another class."""
    typed, digits = label.casefold(), re.compile(r"\d+")
    names = (name.casefold() for name in classes if name != UNKNOWN)
    rivals = [name for name in names if name == typed or digits.sub("0", name) != digits.sub("0", typed)]
    return bool(difflib.get_close_matches(typed, rivals, 1, np.clip(0.99 - 1 / len(typed), 0.65, 0.8)))


def renamed[X](data: Labelled[X, Array]) -> Labelled[X, Array]:
    """A source class that is itself called "unknown" must stay apart from new things."""
    return replace(data, classes=tuple(SOURCE_UNKNOWN if name == UNKNOWN else name for name in data.classes))


def open_set_scores(predictions: Predictions, truth: Labelled[object, Array]) -> Scores:
    """Every class that the model lacks counts as the one class "unknown".

    `accuracy` is the mean recall over the classes present, that one included. `h_score` is the harmonic mean of the
    known classes' mean recall and the unknown recall; where only one of them exists, it is that one.
    """
    names = true_names(truth, predictions.classes)
    position = {name: index for index, name in enumerate(predictions.classes) if name != UNKNOWN}
    labels = np.array([position.get(name, len(position)) for name in truth.classes])[truth.labels]
    right = predictions.labels == np.where(labels < len(position), names, UNKNOWN)

    def metrics(rows: Array) -> dict[str, float]:
        recall = 100 * recalls(right[rows], labels[rows], len(position) + 1)
        known, unknown = _mean(recall[:-1]), float(recall[-1])
        both = 2 * known * unknown / max(known + unknown, 1e-9)
        return {
            "h_score": _mean(recall) if np.isnan(both) else both,
            "accuracy": _mean(recall),
            "known_accuracy": known,
            "unknown_recall": unknown,
        }

    return Scores(metrics(np.arange(len(right))), truth.groups, lambda rows: metrics(rows)["h_score"])


def _mean(values: Array) -> float:
    return np.nan if np.isnan(values).all() else float(np.nanmean(values))
