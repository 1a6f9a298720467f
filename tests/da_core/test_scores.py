from pathlib import Path

import numpy as np
import pytest
from da_core import InputError, Scores
from da_core.data import Unlabelled, with_classes
from da_core.evaluation.bootstrap import gain_draws, interval
from da_core.evaluation.classification import Predictions, class_scores
from da_core.models.linalg import nearest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.neighbors import NearestNeighbors


def labelled(names):
    return with_classes(Unlabelled(Path("truth"), names, None), names)


@given(st.integers(0, 1000))
def test_scores_equal_scikit_learns_whatever_the_order_of_columns(seed):
    random = np.random.default_rng(seed)
    names, probabilities = [*"abc", *random.choice(list("abc"), 30)], random.dirichlet(np.ones(3), 33)
    predictions = Predictions.most_probable(names, ["c", "b", "a"], probabilities)
    assert class_scores(predictions, labelled(names)).metrics == pytest.approx(
        {
            "accuracy": 100 * metrics.accuracy_score(names, predictions.labels),
            "balanced_accuracy": 100 * metrics.balanced_accuracy_score(names, predictions.labels),
            "auc": 100 * metrics.roc_auc_score(names, probabilities[:, ::-1], multi_class="ovr"),
        }
    )


def gain_interval(before, after):
    return interval(gain_draws(before, after))


def test_classes_named_differently_are_an_error_not_a_zero():
    with pytest.raises(InputError, match="none of the model's"):
        class_scores(Predictions.most_probable(["a"], ["cat", "dog"], np.eye(1, 2)), labelled(["0"]))


def means(values, groups):
    return Scores({"mean": values.mean()}, groups, lambda rows: values[rows].mean())


def test_the_interval_equals_scipys_and_copies_within_a_group_do_not_narrow_it():
    before, noise = np.random.default_rng(0).normal(size=(2, 100))
    after = before + 1 + noise
    peer = stats.bootstrap((after - before,), np.mean, method="percentile", random_state=0).confidence_interval
    assert gain_interval(means(before, np.arange(100)), means(after, np.arange(100))) == pytest.approx(peer, abs=0.03)
    patients = np.tile(np.arange(100), 5)
    assert gain_interval(means(before[patients], patients), means(after[patients], patients)) == pytest.approx(
        peer, abs=0.03
    )


def test_neighbours_equal_scikit_learns():
    queries, rows = np.random.default_rng(0).normal(size=(2, 50, 6))
    np.testing.assert_array_equal(nearest(queries, rows, 4), NearestNeighbors().fit(rows).kneighbors(queries, 4)[1])
