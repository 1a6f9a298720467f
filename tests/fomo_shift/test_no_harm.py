"""The default recipe where it is easily fooled. All data is synthetic."""

from types import SimpleNamespace

import numpy as np
import pytest
from da_core.models.linalg import linked
from fomo_shift import FomoShift
from fomo_shift.default.consensus import common_share, neighbour_kappa, tempered
from fomo_shift.default.distillation import distil
from fomo_shift.default.partition import partition_domains
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression


def blobs(random, means, rows, mix=None):
    labels = random.choice(len(means), rows, p=mix)
    return (means[labels] + random.normal(size=(rows, means.shape[1]))).astype("f4"), labels


def adapted(x, y, target, head=None):
    head = (LogisticRegression() if head is None else head).fit(x, y)
    return FomoShift().fit(target, reference=x, head=head), head


def gain(adapter, head, rows, truth):
    return head.score(adapter.transform(rows), truth) - head.score(rows, truth)


@pytest.mark.parametrize("strangers", [250, 600])
def test_off_topic_rows_are_no_new_site(make_world, strangers):
    world = make_world()
    others = world.draw(strangers)[0] + 1.2 * world.random.normal(size=40).astype("f4")
    adapter, _ = adapted(*world.draw(400), np.vstack([world.draw(300)[0], others]))
    assert (adapter.verdict_, "off topic" in adapter.reason_) == ("unchanged", True)


def test_a_few_broken_rows_do_not_pull_the_correction(make_world):
    world = make_world()
    source, (target, truth) = world.draw(400), world.draw(400, shifted=True)
    clean, broken = (gain(*adapted(*source, rows), target, truth) for rows in (target, [*target, *1e4 * target[:3]]))
    assert broken == pytest.approx(clean, abs=0.01)
    assert clean > 0.1


@pytest.mark.parametrize(("classes", "columns"), [(2, 8), (3, 8), (5, 64)])
def test_a_shift_towards_one_class_is_no_new_mix(classes, columns):
    random, means = np.random.default_rng(0), 4 * np.eye(classes, columns)
    source, (target, truth) = blobs(random, means, 500), blobs(random, means + 0.9 * (means[0] - means.mean(0)), 500)
    adapter, head = adapted(*source, target)
    assert head.score(target, truth) < 0.85
    assert head.score(adapter.transform(target), truth) > 0.96


def test_a_plain_translation_is_undone_where_classes_overlap():
    random = np.random.default_rng(0)
    means = 0.2 * random.normal(size=(8, 100))
    source, (rows, truth) = blobs(random, means, 800), blobs(random, means, 800)
    adapter, head = adapted(*source, target := rows + 1.5 * random.normal(size=100), LogisticRegression(alpha=10))
    assert (
        head.score(target, truth) + 0.15 < head.score(rows, truth) < head.score(adapter.transform(target), truth) + 0.03
    )


def test_clusters_that_are_at_home_are_not_moved_onto_the_class_means():
    random = np.random.default_rng(0)
    kinds = np.array([[0, 0, 9], [3, 0, -9], [12, 0, 9], [15, 0, -9]]) @ np.eye(3, 8)
    (x, kind), (target, _) = blobs(random, kinds, 800), blobs(random, kinds, 400, [0, 0.5, 0, 0.5])
    assert adapted(x, kind // 2, target)[0].verdict_ == "unchanged"


def test_two_classes_that_overlap_keep_their_new_mix():
    gains = []
    for random in map(np.random.default_rng, range(4)):
        means, site = 2 * np.eye(2, 60), np.r_[0, 0, random.normal(size=58) * 0.4]
        source, (target, truth) = blobs(random, means, 600), blobs(random, means + site, 600, [0.95, 0.05])
        gains.append(gain(*adapted(*source, target), target, truth))
    assert min(gains) > -0.02


def test_corrected_answers_are_about_as_sure_as_they_are_right():
    excess = []
    for random in map(np.random.default_rng, range(3)):
        means = 0.3 * random.normal(size=(4, 40))
        site = random.normal(size=40) + 0.15 * random.normal(size=(4, 40))
        source, (target, truth) = blobs(random, means, 600), blobs(random, means + site, 600)
        adapter, head = adapted(*source, target, LogisticRegression(alpha=10))
        moved = adapter.transform(target)
        excess.append(head.predict_proba(moved).max(1).mean() - head.score(moved, truth))
    assert -0.08 < np.mean(excess) < 0.02


def test_without_a_head_each_cluster_still_comes_home():
    random = np.random.default_rng(0)
    means = 2 * random.normal(size=(6, 30))
    site = 1.5 * random.normal(size=30) + random.normal(size=(6, 30))
    (x, _), (rows, labels) = blobs(random, means, 600), blobs(random, means, 600)
    target = rows + site[labels].astype("f4")
    moved = FomoShift().fit_transform(target, reference=x)
    best_translation = np.mean((site[labels] - site[labels].mean(0)) ** 2)
    assert np.mean((moved - rows) ** 2) < 0.7 * best_translation


def test_a_head_that_counts_votes_gains_too(make_world):
    world = make_world()
    source, (target, truth) = world.draw(400), world.draw(400, shifted=True)
    assert gain(*adapted(*source, target, RandomForestClassifier(20, random_state=0)), target, truth) > 0.1


@pytest.mark.parametrize("with_head", [True, False])
@pytest.mark.parametrize(
    "case", ["one column", "more classes than columns", "repeated rows", "one point", "tiny units"]
)
def test_odd_data_gives_finite_rows(case, with_head):
    random = np.random.default_rng(0)
    means = 4 * random.normal(size={"one column": (2, 1), "more classes than columns": (6, 2)}.get(case, (3, 12)))
    (x, y), (target, _) = blobs(random, means, 120), blobs(random, means + 3, 60)
    head, unit = LogisticRegression().fit(x, y), 1e-8 if case == "tiny units" else 1
    x = means[y] if case == "repeated rows" else x
    target = {"repeated rows": x + 3, "one point": target[[0] * 60]}.get(case, target)
    scaled = SimpleNamespace(predict_proba=lambda rows: head.predict_proba(rows / unit)) if with_head else None
    moved = FomoShift().fit_transform(unit * target, reference=unit * x, head=scaled) / unit
    assert np.abs(moved).max() < 5 * np.abs(target).max()


def test_a_linear_head_gives_the_wanted_probabilities(make_world):
    world = make_world()
    (x, _), (target, _), (own, other) = world.draw(500), world.draw(2000), world.random.normal(size=(2, 40, 4)) / 6

    def logits(rows):
        return np.float32(rows @ (weights := own + world.means.T) - (rows @ weights).mean(1, keepdims=True))

    partition = partition_domains(target, x, lambda rows: softmax(logits(rows), axis=1), seed=0)
    correction = distil(partition, logits, np.ones(40, "f4"), softmax(np.float32(target @ other), axis=1))
    later = world.draw(100)[0]
    np.testing.assert_allclose(softmax(logits(correction(later)), axis=1), softmax(later @ other, axis=1), atol=0.05)


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_the_map_reaches_what_the_head_reads_outside_the_principal_directions(unit):
    random, spread = np.random.default_rng(0), np.repeat([1, 0.1, 0.1 * unit], [256, 43, 1])
    x, target, later = np.float32(random.normal(size=(3, 2000, 300)) * spread)
    own, other = np.zeros((2, 300, 3))
    own[256:], other[:256] = 3 * random.normal(size=(44, 3)), random.normal(size=(256, 3)) / 16
    own[-1] /= unit

    def logits(rows):
        return np.float32(rows @ own - (rows @ own).mean(1, keepdims=True))

    partition = partition_domains(target, x, lambda rows: softmax(logits(rows), axis=1), seed=0)
    correction = distil(partition, logits, np.zeros(300, "f4"), softmax(np.float32(target @ other), axis=1))
    assert np.abs(softmax(logits(correction(later)), axis=1) - softmax(later @ other, axis=1)).mean() < 0.02


def test_agreement_by_hand():
    assert common_share(np.array([[1.0, 2], [1, 2]])) == pytest.approx(1)
    assert common_share(np.eye(3)) == 0
    assert common_share(np.array([[1.0, 0], [1, 0], [0, 1]])) == pytest.approx(1 / 3)


def test_cohesion_by_hand():
    pairs = linked(np.array([[0, 1], [1, 0], [2, 3], [3, 2]]))
    assert [neighbour_kappa(pairs, np.array(labels)) for labels in ([0, 0, 1, 1], [0, 1, 0, 1], [0] * 4)] == [1, 0, 0]


def test_tempering_by_hand():
    np.testing.assert_allclose(tempered(np.array([[0.75, 0.25]]), 0.9), [[0.9, 0.1]], atol=0.005)
