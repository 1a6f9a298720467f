"""A logistic head on embeddings."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from da_core.data import Array
from da_core.data.chunks import is_small, spread
from da_core.models.array_api import softmax
from da_core.threads import single_threaded_blas


@dataclass(frozen=True)
class Logistic:
    centre: Array
    weights: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        return softmax((x - self.centre) @ self.weights + self.bias)


def fit_logistic(x: Array, labels: Array, classes: int, c: float) -> Logistic:
    """`c` is the inverse penalty. One scale for all columns makes it mean the same for any encoder."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    x = np.asarray(x, np.float32)
    centre, scale = spread(x)
    weights, bias = np.zeros((x.shape[1], classes), np.float32), np.full(classes, -1e4, np.float32)
    if len(present := np.unique(labels)) == 1:  # a fold can lack classes
        bias[present] = 0
        return Logistic(centre, weights, bias)
    standard = x - centre
    standard /= scale
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # by then the answers have settled
        single_threaded_blas() if is_small(x) else nullcontext(),
    ):
        fit = LogisticRegression(alpha=1 / c, max_iter=500).fit(standard, labels)
    # With two classes scikit-learn keeps only the second one's logit.
    bias[present[0]], columns = 0, present[-len(fit.coef_) :]
    weights[:, columns], bias[columns] = fit.coef_.T / scale, fit.intercept_
    return Logistic(centre, weights, bias)
