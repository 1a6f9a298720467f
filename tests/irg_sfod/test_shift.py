from dataclasses import replace
from pathlib import Path

import irg_sfod
import numpy as np
import pytest
from da_core.data.images import image_statistics
from irg_sfod.default import shift
from irg_sfod.default.shift import Site, shifted
from irg_sfod.io.images import plain_images
from irg_sfod.synthetic import write_domain
from scipy.stats import ks_2samp

MODEL = Path(__file__).parents[1] / "fixtures/irg-sfod/model"


def site(values):
    return Site(np.quantile(values, shift.SHARES, axis=0), np.array([len(values)]))


@pytest.mark.parametrize(("offset", "spread"), [(0, 1), (0.5, 1), (-2, 1), (0, 3), (20, 1)])
def test_the_distance_is_kolmogorov_and_smirnovs(offset, spread):
    home, away = np.random.default_rng(0).normal(size=(2, 500, 3))
    away[:, 1] = away[:, 1] * spread + offset
    assert site(home).distance(site(away)) == pytest.approx(ks_2samp(home, away).statistic.max(), abs=0.025)


@pytest.mark.parametrize(("known", "new"), [(3, 16), (20, 16), (400, 16), (400, 100)])
def test_chance_seldom_passes_for_a_shift_and_a_plain_one_always_does(known, new):
    random = np.random.default_rng(0)
    pairs = [(random.random((known, 33)), random.random((new, 33))) for _ in range(50)]
    assert all(shifted(site(home), site(away + 1), 0.25).passed for home, away in pairs)
    if known >= 16:
        assert sum(shifted(site(home), site(away), 0.25).passed for home, away in pairs) <= 2


def test_a_statistic_that_never_varies_is_no_shift():
    assert site(np.zeros((50, 2))).distance(site(np.full((50, 2), 1e-3))) == 0


def test_at_its_own_site_a_saved_detector_is_left_alone(tmp_path):
    home, same, fog = (
        plain_images(write_domain(tmp_path / str(seed), 40, fog=seed == 2, seed=seed)) for seed in range(3)
    )
    irg_sfod.save(replace(irg_sfod.load(MODEL), site=Site.of(home)), tmp_path / "model")
    report = irg_sfod.adapt(tmp_path / "model", same.origin, tmp_path / "out")
    assert report.verdict == "unchanged"
    assert "no shift to correct" in report.reason
    kept = irg_sfod.load(tmp_path / "out").site
    assert kept.quantiles == pytest.approx(site(image_statistics(home.items)).quantiles)
    assert shifted(kept, Site.of(fog), 0.25).passed
