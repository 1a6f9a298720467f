"""Learning from a few labels: a Bayesian logistic regression on the grader's answers and the bright spots.

It has few parameters, since the grades have an order: most of them tilt the logits from low grades to high ones.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from da_core.data import Array
from da_core.models.array_api import namespace, softmax
from scipy.optimize import minimize
from scipy.special import log_softmax

from gues.default.steps import Decision, Pooling, quadratic_kappa

FOLDS = 5


class Prior(NamedTuple):
    """The standard deviations, in logits, of the weights on the grader's answers and the spots, and of the biases."""

    answers: float
    spots: float
    biases: float


# The labels weigh two beliefs. Either the grader holds here, but is too sure; or only its ranking of the images does.
HOLDS, RANKS = Prior(0.4, 0.2, 0.25), Prior(1, 0.5, 0.7)
SURENESS = 0.7


@dataclass(frozen=True)
class Lesson:
    """`weights` are beliefs × features × classes. `gain` is what the `count` labels show when they are held out."""

    agreement: Array
    offsets: Array
    weights: Array
    shares: Array
    worth: Array
    bonus: Array
    gain: Array
    count: Array

    @classmethod
    def fit(cls, views: Array, spots: Array, labels: Array, grades: Array) -> "Lesson":
        """`views` are log probabilities, N × views × C. The first images have `labels`; the others set the scales."""
        pooling, count = Pooling.fit(views), len(labels)
        x = _features(pooling(views), spots)
        beliefs = _beliefs(x, grades)

        def learned(rows: Array) -> Lesson:
            evidence, weights = zip(*(_posterior(*belief, x[rows], labels[rows]) for belief in beliefs), strict=True)
            fitted = np.array(weights), np.exp(log_softmax(evidence))
            decision = Decision.fit(_logs(x, *fitted), grades, None, 1)
            return cls(pooling.agreement, pooling.offsets, *fitted, decision.worth, decision.bonus, *np.zeros(2))

        def score(said: Array) -> float:
            return 50 * float(np.mean(said == labels) + quadratic_kappa(grades[labels], grades[said]))

        held_out, by_grade = labels.copy(), np.argsort(labels, kind="stable")
        for rows in (by_grade[fold::FOLDS] for fold in range(min(FOLDS, count))):
            held_out[rows] = learned(np.delete(np.arange(count), rows))(views[rows], spots[rows]).argmax(1)
        gain = score(held_out) - score(views[:count, 0].argmax(1))
        return replace(learned(np.arange(count)), gain=np.array(gain), count=np.array(count))

    def __call__(self, views: Array, spots: Array) -> Array:
        x = _features(Pooling(self.agreement, self.offsets)(views), spots)
        return Decision(self.worth, self.bonus, 1)(_logs(x, self.weights, self.shares))


def _features(logs: Array, spots: Array) -> Array:
    xp = namespace(logs)
    return xp.concat([logs - xp.mean(logs, axis=1, keepdims=True), spots, 0 * spots[:, :1] + 1], axis=1)


def _logs(x: Array, weights: Array, shares: Array) -> Array:
    first, second = (softmax(x @ w) * float(share) for w, share in zip(weights, shares, strict=True))
    return namespace(x).log(first + second + 1e-12)


def _beliefs(x: Array, grades: Array) -> list[tuple[Array, Array]]:
    """For each belief, the mean of the weights, and the directions in which they vary by one standard deviation."""
    classes, ramp, unit = len(grades), (grades - grades.mean()) / grades.std(), np.eye(x.shape[1])

    def standard(weights: Array) -> Array:
        """The same weights, but with answers of mean 0 and variance 1 over the images."""
        centred = weights - np.multiply.outer(unit[-1], x.mean(0) @ weights)
        return centred / ((x @ centred).std() + 1e-6)

    answers = standard(unit[:, :classes])
    severity, *spots = (np.outer(standard(w), ramp) for w in (unit[:, :classes] @ ramp, *unit[classes:-1]))
    biases = [np.outer(unit[-1], row) for row in (*np.eye(classes), ramp)]

    def directions(prior: Prior) -> Array:
        of_answers, of_spots = np.array([0.3 * answers, 0.5 * severity]), np.array(spots) / np.sqrt(len(spots))
        return np.r_[prior.answers * of_answers, prior.spots * of_spots, prior.biases * np.array(biases)]

    return [(SURENESS * unit[:, :classes], directions(HOLDS)), ((answers + severity) / 2, directions(RANKS))]


def _posterior(mean: Array, directions: Array, x: Array, labels: Array) -> tuple[float, Array]:
    """The belief's log evidence, by Laplace's approximation, and its most probable weights."""
    start, slopes, truth = x @ mean, np.moveaxis(x @ directions, 0, -1), np.eye(mean.shape[1])[labels]

    def loss(step: Array) -> tuple[float, Array]:
        logs = log_softmax(start + slopes @ step, axis=1)
        return step @ step / 2 - np.sum(truth * logs), step + np.tensordot(np.exp(logs) - truth, slopes)

    found = minimize(loss, np.zeros(len(directions)), jac=True, method="L-BFGS-B")
    p = softmax(start + slopes @ found.x)[..., None]
    spread = (np.sqrt(p) * (slopes - np.sum(p * slopes, axis=1, keepdims=True))).reshape(-1, len(directions))
    curvature = np.eye(len(directions)) + spread.T @ spread
    return -found.fun - np.linalg.slogdet(curvature)[1] / 2, mean + np.tensordot(found.x, directions, 1)
