import numpy as np
import ot
import pytest
import skada
from fomo_shift import FomoShift
from fomo_shift.default.moment_matching import moments
from fomo_shift.recipes import Moments
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import oas
from threadpoolctl import threadpool_limits

FORMS = ["mean", "per-coordinate", "coral", "monge"]
random = np.random.default_rng(0)
REFERENCE, TARGET = (random.normal(size=(300, 5)) @ random.normal(size=(5, 5)) + offset for offset in (1, -2))


def moved(form):
    return FomoShift(form, {"shrinkage": 0}).fit_transform(TARGET, reference=REFERENCE)


def test_monge_equals_pot():
    matrix, offset = ot.gaussian.empirical_bures_wasserstein_mapping(TARGET, REFERENCE, reg=0)
    np.testing.assert_allclose(moved("monge"), TARGET @ matrix + offset, atol=1e-6)


def test_coral_equals_skada():
    # skada moves its source onto its target, so the roles are swapped.
    rows, domain = np.vstack([TARGET, REFERENCE]), np.repeat([1, -1], 300)
    peer = skada.CORALAdapter(reg=0.0).fit_transform(rows, sample_domain=domain)[:300]
    np.testing.assert_allclose(moved("coral") - REFERENCE.mean(0), peer - peer.mean(0), atol=1e-6)


def test_the_simple_forms_match_their_moments():
    np.testing.assert_allclose(moved("mean"), TARGET - TARGET.mean(0) + REFERENCE.mean(0))
    np.testing.assert_allclose(moved("per-coordinate").std(0), REFERENCE.std(0))


def test_shrinkage_equals_scikit_learns():
    np.testing.assert_allclose(moments(TARGET[:12], Moments(form="coral"))[1], oas(TARGET[:12])[0])


@pytest.mark.parametrize("form", FORMS)
@given(rows=st.integers(1, 60), shrinkage=st.sampled_from([None, 0]), scale=st.sampled_from([1e-6, 1, 1e6]))
def test_ill_conditioned_and_wide_data_stay_finite(form, rows, shrinkage, scale):
    spectrum = scale * np.append(np.logspace(0, -9, 29), 0)
    reference, target = (np.random.default_rng(rows).normal(size=(2, rows, 30)) * spectrum).astype("f4")
    result = FomoShift(form, {"shrinkage": shrinkage}).fit_transform(target + scale, reference=reference)
    assert np.abs(result).max() < 100 * scale


def test_rows_shared_among_cores_give_the_same_map(monkeypatch):
    far = np.float32(TARGET + 1000)
    whole = FomoShift("monge").fit_transform(far, reference=REFERENCE)
    monkeypatch.setattr("da_core.data.chunks.CHUNK_VALUES", 70)
    with threadpool_limits(3):
        np.testing.assert_allclose(FomoShift("monge").fit_transform(far, reference=REFERENCE), whole, atol=1e-3)
