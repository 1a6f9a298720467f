from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from medpy.metric import binary
from olva.metrics import Match, match, summary
from scipy import ndimage
from scipy.spatial.transform import Rotation


def blobs(seed):
    return [
        ndimage.gaussian_filter(noise, 2) > 0.01 for noise in np.random.default_rng(seed).normal(size=(2, 18, 15, 9))
    ]


@given(st.integers(0, 1000), st.tuples(*[st.floats(0.3, 8)] * 3))
def test_metrics_agree_with_medpy(seed, spacing):
    a, b = blobs(seed)
    affine = np.diag([*spacing, 1])
    affine[:3, :3] = Rotation.from_rotvec([0.3, 0.2, 0.5]).as_matrix() @ affine[:3, :3]
    expected = 100 * binary.dc(a, b), binary.assd(a, b, spacing), binary.hd95(a, b, spacing)
    assert astuple(match(a, b, affine)) == pytest.approx(expected)


def test_a_hand_worked_case():
    a, b = np.zeros((2, 5, 5, 5), bool)
    a[1, 1, 1] = b[1, 1, 3] = True
    assert match(a, b, np.diag([1, 1, 2.5, 1])) == Match(0, 5, 5)
    assert match(a, a, np.eye(4)) == Match(100, 0, 0)


def test_a_missed_or_invented_structure_worsens_every_mean():
    (a, b), nothing = blobs(0), np.zeros((18, 15, 9), bool)
    found, missed = match(a, b, np.eye(4)), match(nothing, b, np.eye(4))
    assert missed == match(a, nothing, np.eye(4)) == Match(0, *[np.linalg.norm(a.shape)] * 2)
    assert match(nothing, nothing, np.eye(4)) is None
    whole, partial = summary([{"a": found}]).metrics, summary([{"a": found, "b": missed}]).metrics
    assert partial["dice"] == whole["dice"] / 2
    assert partial["assd_mm"] > whole["assd_mm"]
    assert partial["hd95_mm"] > whole["hd95_mm"]


def test_resampling_draws_whole_scans():
    scores = summary([{"a": Match(80, 1, 1), "b": Match(60, 1, 1)}, {"a": Match(10, 1, 1)}])
    assert scores.headline == scores.resample(np.array([0, 1])) == 50
    assert scores.resample(np.array([0, 0])) == 70
