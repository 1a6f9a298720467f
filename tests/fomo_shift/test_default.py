import pickle
import tracemalloc

import numpy as np
import pytest
from fomo_shift import FomoShift, InputError
from fomo_shift.default.label_shift import closest_mix
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

SKEWED = [0.85, 0.05, 0.05, 0.05]


def fitted(world, target, with_head=True, recipe="default"):
    x, y = world.draw(400)
    head = LogisticRegression().fit(x, y)
    return FomoShift(recipe).fit(target, reference=x, head=head if with_head else None), head


@pytest.mark.parametrize("with_head", [True, False])
@pytest.mark.parametrize("mix", [None, SKEWED, [1, 0, 0, 0]])
@pytest.mark.parametrize("seed", range(3))
def test_a_change_of_mix_alone_is_left_exactly_alone(make_world, seed, mix, with_head):
    target, _ = (world := make_world(seed)).draw(300, mix)
    adapter, _ = fitted(world, target, with_head)
    assert adapter.verdict_ == "unchanged"
    np.testing.assert_array_equal(adapter.transform(target), target)


@pytest.mark.parametrize(("rows", "classes"), [(60, 6), (200, 31), (2000, 65)])
@pytest.mark.parametrize("with_head", [True, False])
def test_a_change_among_classes_that_no_head_knows_is_left_alone_too(rows, classes, with_head):
    random, y = np.random.default_rng(0), np.arange(rows) % classes
    means = random.normal(size=(classes, 64))
    x, target = means[y] + random.normal(size=(rows, 64)), means[np.arange(60) // 54] + random.normal(size=(60, 64))
    head = LogisticRegression().fit(x, y % 2) if with_head else None
    assert FomoShift().fit(target, reference=x, head=head).verdict_ == "unchanged"


def test_unit_rows_on_one_side_only_are_refused(make_world):
    x, _ = make_world().draw(50)
    with pytest.raises(InputError, match="unit length"):
        FomoShift().fit(x / np.linalg.norm(x, axis=1, keepdims=True), reference=x)


def test_matching_moments_is_fooled_by_the_same_change_and_says_so(make_world):
    target, truth = (world := make_world()).draw(300, SKEWED)
    adapter, head = fitted(world, target, recipe="coral")
    assert head.score(adapter.transform(target), truth) < head.score(target, truth) - 0.1
    assert "does not fall back" in adapter.reason_
    assert "change of class mix" in adapter.reason_


@pytest.mark.parametrize("mix", [None, SKEWED])
def test_a_new_site_is_corrected_and_new_rows_gain_too(make_world, mix):
    before, after = [], []
    for world in map(make_world, range(5)):
        adapter, head = fitted(world, world.draw(400, mix, shifted=True)[0])
        later, truth = world.draw(400, mix, shifted=True)
        before.append(head.score(later, truth))
        after.append(head.score(adapter.transform(later), truth))
    assert np.mean(after) > np.mean(before) + 0.1
    assert np.min(np.subtract(after, before)) > -0.02


def test_without_a_head_a_translation_is_recovered(make_world):
    world = make_world()
    truth, offset = world.draw(400, SKEWED)[0], world.random.normal(size=40).astype("f4")
    adapter, _ = fitted(world, truth + offset, with_head=False)
    assert np.linalg.norm(adapter.transform(truth + offset) - truth) < 0.5 * np.linalg.norm(offset) * 20


def test_a_few_rows_are_too_little_evidence(make_world):
    adapter, _ = fitted(world := make_world(), world.draw(5, shifted=True)[0])
    assert (adapter.verdict_, "one has 5" in adapter.reason_) == ("unchanged", True)


def test_the_closest_mix_by_hand():
    corners = np.array([[0.0, 0], [4, 0], [0, 4]])
    np.testing.assert_allclose(closest_mix(corners, np.array([1, 1])), [0.5, 0.25, 0.25])
    np.testing.assert_allclose(closest_mix(corners, np.array([1, -7])), [0.75, 0.25, 0], atol=1e-12)


@config_context(enable_metadata_routing=False)  # importing skada turns it on
def test_it_is_a_small_row_wise_scikit_learn_transformer(make_world):
    world = make_world()
    (x, y), (target, _) = world.draw(2000), world.draw(2000, shifted=True)
    head = LogisticRegression().fit(x, y)
    untouched = pickle.dumps((x, target, head))
    pipeline = make_pipeline(clone(FomoShift())).fit(target, fomoshift__reference=x, fomoshift__head=head)
    assert pickle.dumps((x, target, head)) == untouched
    assert pipeline[0].evidence_["correction"] == "low-rank"
    stored = pickle.dumps(pipeline)
    assert len(stored) < x.nbytes / 10
    np.testing.assert_allclose(pickle.loads(stored).transform(target[7:8]), pipeline.transform(target)[7:8], atol=1e-4)
    with pytest.raises(InputError, match="39 columns"):
        pipeline.transform(target[:, 1:])


@pytest.mark.parametrize("recipe", ["default", "monge"])
def test_memory_mapped_rows_are_never_all_in_memory(tmp_path, recipe):
    block = np.random.default_rng(0).normal(size=(4000, 64)).astype("f4")
    target = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "f4", (600_000, 64))
    target.reshape(-1, 4000, 64)[:] = block + 1
    FomoShift(recipe).fit(block[:200] + 1, reference=block[:200])  # what it imports on first use is not measured
    tracemalloc.start()
    moved = FomoShift(recipe).fit_transform(target, reference=block)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < target.nbytes / 3
    assert abs(moved[-4000:].mean()) < 0.5
