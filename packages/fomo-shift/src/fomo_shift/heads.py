"""Heads trained on the source. Each maps rows (or, for attention, one slide's tiles) to class probabilities."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.rows import spread
from scipy.special import softmax

from fomo_shift.recipes import HeadSettings

FOLDS, ENOUGH_HELD_OUT = 3, 5000


@dataclass(frozen=True)
class Logistic:
    centre: Array
    weights: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        return softmax((x - self.centre) @ self.weights + self.bias, axis=1)


def fit_logistic(x: Array, labels: Array, classes: int, settings: HeadSettings) -> Logistic:
    """One scale for all columns, so that the penalty means the same for any encoder and keeps its geometry."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    x = np.asarray(x, np.float32)
    centre, scale = spread(x)
    weights, bias = np.zeros((x.shape[1], classes), np.float32), np.full(classes, -1e4, np.float32)
    if len(present := np.unique(labels)) == 1:  # a fold can lack classes
        bias[present] = 0
        return Logistic(centre, weights, bias)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # by then the answers have settled
        fit = LogisticRegression(C=settings.c, max_iter=500).fit((x - centre) / scale, labels)
    # With two classes scikit-learn keeps only the second one's logit.
    bias[present[0]], columns = 0, present[-len(fit.coef_) :]
    weights[:, columns], bias[columns] = fit.coef_.T / scale, fit.intercept_
    return Logistic(centre, weights, bias)


def folds(groups: Array, seed: int) -> Iterator[tuple[Array, Array]]:
    """Rows to train on and rows to hold out, never splitting a group, until enough have been held out."""
    names, owner = np.unique(groups, return_inverse=True)
    fold = np.random.default_rng(seed).permutation(len(names))[owner] % FOLDS
    for index in range(min(FOLDS, len(names)) if len(names) > 1 else 0):
        if np.sum(fold < index) < ENOUGH_HELD_OUT:
            yield np.flatnonzero(fold != index), np.flatnonzero(fold == index)
