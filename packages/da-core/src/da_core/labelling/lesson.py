"""Learning from a few target labels, together with the source, the unlabelled target and the model's own answers."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from da_core.data import Array
from da_core.labelling.similarity import WIDTH, closeness, diffusion, metric, standardised
from da_core.models.array_api import by_chunks, namespace, softmax
from da_core.models.linalg import class_means, one_hot, principal_directions, shrunk_covariance, unit
from da_core.models.logistic import Logistic, fit_logistic

LANDMARKS, FOLDS = 2000, 5
NOISE, SOURCE_NOISE = 0.05, 0.3  # variances of a label, against a kernel's one
OWN_VARIANCE = 0.5  # of the part of the target that the source cannot tell
FAITH = 3  # the precision of the prior that a Gaussian process's mean is right as it stands
VOTE = 10  # turns the processes' answers, which lie near 0 and 1, into logits
SHARPNESS = 30  # times the cosine, the logit of a landmark's say over a row
TEMPERATURE = 4  # self-training ends far too sure of itself


@dataclass(frozen=True)
class Lesson:
    """A blend, by `shares`, of the model's probabilities, the semi-supervised learner, and a head on the labels.

    `landmarks` are projected target rows, so a stored lesson holds samples. `accuracy` is the share of the labels
    that were predicted rightly without the lesson and, by cross-validation, with it.
    """

    centre: Array
    projection: Array
    landmarks: Array
    values: Array
    weights: Array
    bias: Array
    trust: Array
    head_weights: Array
    head_bias: Array
    shares: Array
    accuracy: Array

    def __call__(self, probabilities: Array, x: Array) -> Array:
        """New probabilities (rows × classes) from the model's, and the rows' embeddings."""
        width = max(len(self.centre), len(self.landmarks))
        return by_chunks(lambda *part: self.opinions(*part) @ self.shares, probabilities, x, width=width)

    def opinions(self, probabilities: Array, x: Array) -> Array:
        """Rows × classes × the three that are blended."""
        centred = x - self.centre
        z = unit(centred @ self.projection)
        local = softmax(z @ self.landmarks.T) @ self.values
        learner = softmax(self.trust * probabilities + local + z @ self.weights + self.bias)
        head = softmax(centred @ self.head_weights + self.head_bias)
        return namespace(x).stack([probabilities, learner, head], axis=2)


def fit_lesson(
    x: Array, probabilities: Array, rows: Array, labels: Array, source: tuple[Array, Array] | None = None, seed: int = 0
) -> Lesson:
    """Learn from the `labels` of some distinct `rows` of the target `x`, on which the model gave `probabilities`.

    `labels`, and those of the `source` (embeddings, labels), are column numbers of `probabilities`.
    """
    if not len(rows):
        raise ValueError("A lesson needs at least one label.")
    random, count = np.random.default_rng(seed), len(rows)
    order = random.permutation(count)
    rows, labels = np.asarray(rows)[order], np.asarray(labels)[order]
    learner = _Learner(x, probabilities, rows, labels, source, random)
    folds = np.arange(count) % FOLDS
    held_out = np.empty((count, probabilities.shape[1], 3), np.float32)
    for fold in np.unique(folds):
        held = rows[folds == fold]
        held_out[folds == fold] = learner.fit(folds != fold).opinions(probabilities[held], x[held])
    likelihoods = held_out[np.arange(count), labels]
    # The blend is learnt too, so each fold is scored with shares that did not see it.
    shares = np.array([_shares(likelihoods[folds != fold]) for fold in np.unique(folds)])
    answers = probabilities[rows].argmax(1), np.einsum("nck,nk->nc", held_out, shares[folds]).argmax(1)
    accuracy = np.mean(np.equal(answers, labels), axis=1, dtype=np.float32)
    return replace(learner.fit(np.full(count, True)), shares=_shares(likelihoods), accuracy=accuracy)


class _Learner:
    """What all folds share. The first landmarks are labelled rows: half of them at most, while the head sees all."""

    def __init__(
        self,
        x: Array,
        probabilities: Array,
        rows: Array,
        labels: Array,
        source: tuple[Array, Array] | None,
        random: np.random.Generator,
    ) -> None:
        known = rows[: LANDMARKS // 2]
        chosen = np.r_[known, random.permutation(np.delete(np.arange(len(x)), known))][:LANDMARKS]
        target, self.said = np.asarray(x[chosen], np.float32), np.asarray(probabilities[chosen], np.float32)
        self.labelled, self.labels, self.centre = np.asarray(x[rows], np.float32), labels, target.mean(0)
        self.truth, away = one_hot(labels[: len(known)], self.said.shape[1]), standardised(target)
        if source is None:
            self.basis = principal_directions(away, WIDTH)
            z = unit(away @ self.basis)
            self.pooled = self.said, (1 + OWN_VARIANCE) * closeness(z, z[: len(known)])
        else:
            some = random.permutation(len(source[1]))[:LANDMARKS]
            home = standardised(np.asarray(source[0][some], np.float32))
            self.basis = principal_directions(np.r_[away, home], WIDTH)
            self.pooled = self.after_source(unit(away @ self.basis), unit(home @ self.basis), source[1][some])
        self.z = (target - self.centre) @ self.basis
        self.first = self.space(self.said)

    def after_source(self, away: Array, home: Array, labels: Array) -> tuple[Array, Array]:
        """The mean and kernel of a Gaussian process that has seen the source, plus a part of the target's own."""
        count, truth, across = len(self.truth), one_hot(labels, self.said.shape[1]), closeness(home, away)
        gram = closeness(home, home) + SOURCE_NOISE * np.eye(len(home), dtype=np.float32)
        solved = linalg.solve(gram, np.c_[across[:, :count], truth], assume_a="pos")
        explained, mean = np.hsplit(across.T @ solved, [count])
        absent = self.said * (truth.sum(0) == 0)  # of classes such as "unknown", only the model can tell
        kernel = (1 + OWN_VARIANCE) * closeness(away, away[:count]) - explained
        return mean * (1 - absent.sum(1, keepdims=True)) + absent, kernel

    def space(self, membership: Array) -> tuple[Array, Array, Array]:
        """The metric for these classes, the landmarks in it, and their graph kernel with the labelled ones."""
        stretch = metric(self.z, membership)
        z = unit(self.z @ stretch)
        walks = diffusion(z)
        return stretch, z, walks @ walks[: len(self.truth)].T

    def fit(self, shown: Array) -> Lesson:
        """The lesson from the labels that the mask `shown` keeps, before it is blended."""
        seen = np.flatnonzero(shown[: len(self.truth)])
        truth = self.truth[seen]
        pooled, _ = _regress(*self.pooled, seen, truth)
        stretch, z, kernel = self.first
        for again in (True, False):  # the classes of the first round give the second a better metric
            spread, trust = _regress(self.said, kernel, seen, truth)
            votes = VOTE * (spread + pooled) / 2
            weights, bias, membership = _self_train(z, votes, seen, truth)
            if again:
                stretch, z, kernel = self.space(membership)
        trust, head = VOTE * trust / 2, self.head(shown)
        arrays = {
            "centre": self.centre,
            "projection": self.basis @ stretch,
            "landmarks": SHARPNESS * z,
            "values": (votes - trust * self.said) / TEMPERATURE,
            "weights": weights / TEMPERATURE,
            "bias": bias / TEMPERATURE,
            "trust": trust / TEMPERATURE,
            "head_weights": head.weights,
            "head_bias": head.bias + (self.centre - head.centre) @ head.weights,
            "shares": np.zeros(3),
            "accuracy": np.zeros(2),
        }
        return Lesson(**{name: np.asarray(array, np.float32) for name, array in arrays.items()})

    def head(self, shown: Array) -> Logistic:
        classes = self.said.shape[1]
        if not shown.any():  # the fold of a single label
            return Logistic(self.centre, np.zeros((len(self.centre), classes)), np.zeros(classes))
        with warnings.catch_warnings():  # few labels to a class are expected here
            warnings.filterwarnings("ignore", "The number of unique classes")
            return fit_logistic(self.labelled[shown], self.labels[shown], classes, c=0.1)


def _regress(mean: Array, kernel: Array, seen: Array, truth: Array) -> tuple[Array, float]:
    """A Gaussian process's posterior on all rows, and the factor on its prior `mean` that the labels support."""
    kernel = kernel[:, seen]
    gram = kernel[seen] + NOISE * np.eye(len(seen))
    of_truth, of_mean = np.hsplit(np.linalg.solve(gram, np.c_[truth, mean[seen]]), 2)
    trust = float(np.clip((np.sum(of_mean * truth) + FAITH) / (np.sum(of_mean * mean[seen]) + FAITH), 0, 1))
    return trust * mean + kernel @ (of_truth - trust * of_mean).astype(np.float32), trust


def _self_train(z: Array, votes: Array, seen: Array, truth: Array) -> tuple[Array, Array, Array]:
    """EM for Gaussian classes with one covariance, whose logits, at half weight, add to the `votes`."""
    membership = softmax(votes)
    membership[seen] = truth
    for _ in range(4):
        means, counts = class_means(z, membership), membership.sum(0)
        weights = np.linalg.solve(shrunk_covariance(z - membership @ means, 0.1), means.T) / 2
        bias = (np.log(counts + 0.1) - np.einsum("cd,dc->c", means, weights)) / 2
        membership = softmax(votes + z @ weights + bias)
        membership[seen] = truth
    return weights, bias, membership


def _shares(likelihoods: Array) -> Array:
    """Stacking by EM. The prior favours the model while labels are very few, and then the learner."""
    prior, shares = np.array([2, min(len(likelihoods) / 5, 10), 0]), np.full(3, 1 / 3)
    for _ in range(50):
        blame = (likelihoods + 1e-6) * shares
        counts = prior + (blame / blame.sum(1, keepdims=True)).sum(0)
        shares = counts / counts.sum()
    return shares.astype(np.float32)
