"""Lessons and representatives, on synthetic clusters."""

from dataclasses import fields

import numpy as np
import pytest
from da_core.labelling import lesson as lessons
from da_core.labelling.lesson import NOISE, Lesson, _regress, fit_lesson
from da_core.labelling.representatives import _cover, representatives
from da_core.labelling.similarity import closeness, diffusion
from da_core.models.linalg import unit
from scipy.special import softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

MEANS = 5 * np.eye(4, 12)
NONE = np.array([], int)


def domain(rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(4, size=rows)
    return (MEANS[y] + random.standard_normal((rows, 12))).astype(np.float32), y


def good(x):
    return softmax(x @ MEANS.T, axis=1).astype(np.float32)


def confused(x):
    """A model that swaps two classes."""
    return good(x)[:, [1, 0, 2, 3]]


def accuracy(probabilities, y):
    return np.mean(probabilities.argmax(1) == y)


def test_regression_is_scikit_learns_gaussian_process():
    z, seen = unit(domain(30)[0]), np.arange(0, 30, 3)
    truth = np.random.default_rng(0).random((10, 2))
    peer = GaussianProcessRegressor(RBF(0.5**0.5), alpha=NOISE, optimizer=None).fit(z[seen], truth)
    assert _regress(np.zeros((30, 2)), closeness(z, z), seen, truth)[0] == pytest.approx(peer.predict(z), abs=1e-4)


def test_walks_do_not_cross_a_gap():
    z = np.random.default_rng(0).random((60, 2), np.float32) + np.repeat([[0], [10]], 30, axis=0)
    walks = diffusion(z)
    assert not walks[:30, 30:].any()
    assert (walks[:30, :30] > 0).all()


@pytest.mark.parametrize("source", [None, domain(200, 1)], ids=["alone", "with a source"])
def test_labels_mend_swapped_classes_for_new_rows_too(source):
    (x, y), (new, truth) = domain(300), domain(200, 2)
    rows = representatives(x, confused(x), 30, NONE)
    lesson = fit_lesson(x, confused(x), rows, y[rows], source)
    taught = lesson(confused(new), new)
    assert accuracy(confused(new), truth) < 0.6
    assert accuracy(taught, truth) > 0.97
    assert taught.sum(1) == pytest.approx(1, abs=1e-5)
    assert lesson(confused(new[:1]), new[:1]) == pytest.approx(taught[:1], abs=1e-4)
    assert lesson.accuracy[0] == pytest.approx(accuracy(confused(x[rows]), y[rows]))
    assert lesson.accuracy[1] > 0.85


def test_cross_validation_finds_nothing_in_random_labels():
    x, rows = domain(200)[0], np.arange(100)
    lesson = fit_lesson(x, good(x), rows, np.random.default_rng(5).integers(4, size=100))
    assert lesson.accuracy[1] < 0.4


@pytest.mark.parametrize("count", [1, 2, 10, 50])
def test_labels_of_one_class_leave_the_others_alone(count):
    x, y = domain(300)
    rows = np.flatnonzero(y == 0)[:count]
    assert accuracy(fit_lesson(x, good(x), rows, y[rows])(good(x), x), y) > 0.97


def test_a_class_that_the_source_lacks_is_kept_without_a_label():
    (x, y), (home, known) = domain(300), domain(200, 1)
    rows = np.flatnonzero(y < 3)[:40]
    lesson = fit_lesson(x, good(x), rows, y[rows], (home[known < 3], known[known < 3]))
    assert accuracy(lesson(good(x), x)[y == 3], 3) > 0.95


def test_storage_is_bounded_and_every_label_counts(monkeypatch):
    monkeypatch.setattr(lessons, "LANDMARKS", 4)
    x, y = domain(400)
    lesson = fit_lesson(x, confused(x), np.arange(300), y[:300])
    assert len(lesson.landmarks) == 4
    assert accuracy(lesson(confused(x), x), y) > 0.97
    assert all(getattr(lesson, field.name).dtype == np.float32 for field in fields(Lesson))
    assert all(isinstance(value, np.ndarray) for value in vars(lesson).values())


@pytest.mark.parametrize("x", [domain(1)[0], domain(3)[0], np.ones((20, 12), np.float32)], ids=len)
def test_tiny_and_constant_targets(x):
    rows = representatives(x, good(x), 50, NONE)
    assert len(rows) == len(np.unique(x, axis=0))
    assert np.isfinite(fit_lesson(x, good(x), rows, np.zeros_like(rows), domain(9))(good(x), x)).all()


def test_no_labels_are_refused():
    x = domain(9)[0]
    with pytest.raises(ValueError, match="at least one label"):
        fit_lesson(x, good(x), NONE, NONE)


def test_lazy_cover_is_plain_greedy_cover():
    random = np.random.default_rng(0)
    likeness, weights, picks = random.random((40, 40)), random.random(40), []
    for _ in range(8):
        picks.append(max(range(40), key=lambda row: likeness[[*picks, row]].max(0) @ weights))
    assert _cover(likeness, np.zeros(40), weights, 8) == picks


def test_picks_go_to_clusters_without_a_label():
    x, y = domain(300)
    assert sorted(y[representatives(x, good(x), 4, NONE)]) == [0, 1, 2, 3]
    assert sorted(y[representatives(x, good(x), 2, np.flatnonzero(y < 2)[:30])]) == [2, 3]


def test_no_row_is_picked_twice_nor_its_copy():
    x = np.tile(domain(20)[0], (3, 1))
    assert sorted(representatives(x, good(x), 50, np.arange(5)) % 20) == list(range(5, 20))
    assert not len(representatives(x, good(x), 50, np.arange(20)))
