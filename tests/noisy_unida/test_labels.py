"""Sheets of labels in an open set, on synthetic embeddings."""

import csv

import noisy_unida
import numpy as np
import pytest
from noisy_unida import InputError

NAMES = np.array(["cat", "monocyte", "gas1", "lymphocyte", "gas2"])
MEANS, SITE = np.split(np.random.default_rng(0).normal(size=(6, 40)), [5])


def draw(means, seed):
    y = np.repeat(range(len(means)), 40)
    return (means[y] + 0.7 * np.random.default_rng(seed).normal(size=(len(y), 40))).astype("f4"), NAMES[y]


SOURCE, (TARGET, TRUTH) = draw(MEANS[:3], 1), draw(MEANS + 0.8 * SITE, 2)
RIGHT = np.where(np.isin(TRUTH, NAMES[:3]), TRUTH, "unknown")


@pytest.fixture(scope="module")
def model():
    return noisy_unida.adapt(SOURCE, TARGET).predictor


@pytest.mark.parametrize("new", [None, "unknown", "Other", "unknwon"])
def test_any_name_for_a_new_class_gives_the_true_gain(model, new):
    labels = dict(enumerate(np.where(RIGHT == "unknown", new or TRUTH, TRUTH).tolist()))
    before, after = (noisy_unida.predict(one, TARGET).labels == RIGHT for one in (noisy_unida.train(SOURCE), model))
    found = noisy_unida.verify(model, TARGET, labels=labels)
    assert found.gain == pytest.approx(100 * (after.mean() - before.mean()))
    assert found.score[0] == pytest.approx(100 * after.mean())
    assert found.decision == "better"


@pytest.mark.parametrize("typed", ["monocite", "monocytes", "cta", "gsa1"])
def test_a_near_miss_names_its_row(model, typed):
    with pytest.raises(InputError, match=f"row 2: there is no class '{typed}'"):
        noisy_unida.verify(model, TARGET, labels={0: "cat", 50: typed, 150: "dog"})


def test_labels_in_another_vocabulary_are_not_all_taken_as_new(model):
    with pytest.raises(InputError, match="no label names a class"):
        noisy_unida.verify(model, TARGET, labels={0: "Katze", 50: "Monozyt?!?", 150: "other"})


def test_labels_teach_a_new_class_that_passes_for_a_known_one(tmp_path):
    target, truth = draw(np.r_[MEANS[:3], MEANS[:1] + 0.5 * MEANS[3:4]], 2)
    noisy_unida.adapt(SOURCE, target, alone := tmp_path / "alone")
    noisy_unida.pick(alone, target, sheet := tmp_path / "cases.csv", count=24, purpose="learn")
    with sheet.open() as file:
        labels = {row["id"]: truth[int(row["id"])] for row in csv.DictReader(file)}
    noisy_unida.adapt(SOURCE, target, taught := tmp_path / "taught", labels=labels)
    before, after = (noisy_unida.evaluate(folder, (target, truth)).headline for folder in (alone, taught))
    assert after > max(before + 10, 90)
    np.testing.assert_allclose(noisy_unida.predict(taught, target).scores.sum(1), 1, atol=1e-4)
