"""Open-set scores, for a target that may hold classes which the model never learned."""

from dataclasses import replace

import numpy as np
from da_core import Scores
from da_core.data import Array, Labelled
from da_core.evaluation.classification import Predictions, recalls, true_names
from da_core.evaluation.task import Classification

UNKNOWN, SOURCE_UNKNOWN = "unknown", "unknown (source)"


class OpenSet(Classification):
    def score(self, answers: Predictions, truth: Labelled[object, Array]) -> Scores:
        return open_set_scores(answers, renamed(truth) if SOURCE_UNKNOWN in answers.classes else truth)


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
