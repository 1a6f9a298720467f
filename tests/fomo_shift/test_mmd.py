import itertools

import numpy as np
import pytest
import torch
from fomo_shift import FomoShift
from fomo_shift.losses import Distances, mmd2, sharpest_bandwidth
from fomo_shift.networks import LinearAdapter, LowRankAdapter, MlpAdapter
from scipy.spatial.distance import pdist


def plain_mmd2(x, y, sigma):
    def mean_kernel(pairs):
        return np.mean([np.exp(-np.sum((u - v) ** 2) / (2 * sigma**2)) for u, v in pairs])

    within = mean_kernel(itertools.permutations(x, 2)) + mean_kernel(itertools.permutations(y, 2))
    return within - 2 * mean_kernel(itertools.product(x, y))


def test_the_loss_and_its_bandwidth_follow_their_equations():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(10, 3)), random.normal(1, 2, size=(9, 3))
    grid = np.median(pdist(np.vstack([x, y]))) * 2.0 ** np.arange(-3, 4)
    expected, distances = [plain_mmd2(x, y, sigma) for sigma in grid], Distances.of(torch.tensor(x), torch.tensor(y))
    np.testing.assert_allclose(mmd2(distances, torch.tensor(grid)), expected, atol=1e-12)
    assert sharpest_bandwidth(distances).item() == pytest.approx(grid[np.argmax(expected)])


@pytest.mark.parametrize("make", [lambda: LinearAdapter(6), lambda: LowRankAdapter(6, 2), lambda: MlpAdapter(6, 4)])
def test_adapters_start_at_the_identity_and_export_what_they_compute(make):
    torch.manual_seed(0)
    adapter, y, centre = make(), torch.randn(5, 6), torch.randn(6)
    torch.testing.assert_close(adapter(y), y, atol=0.01, rtol=0)
    for parameter in adapter.parameters():
        torch.nn.init.normal_(parameter)
    expected = (adapter((y - centre) / 3) * 3 + centre).detach()
    np.testing.assert_allclose(adapter.export(centre.numpy(), 3.0)(y.numpy()), expected, atol=1e-4)


@pytest.mark.parametrize("recipe", ["paper", "low-rank", "mlp", "clusters", "fixed-bandwidth", "multiple-bandwidths"])
def test_every_variant_undoes_a_small_linear_shift(recipe):
    random = np.random.default_rng(0)
    centres = np.array([[0, 0], [8, 0], [0, 5]])
    reference, truth = centres[np.arange(600) % 3] + random.normal(size=(2, 600, 2)) * 0.7
    target = truth @ [[1.1, 0.1], [-0.1, 0.9]] + [0.8, -0.6]
    settings = {"steps": 150, "batch": 96, "learning_rate": 0.002 if recipe == "mlp" else 0.005, "hidden": 32}
    settings |= {"clusters": 3} if recipe == "clusters" else {}
    moved = FomoShift(recipe, settings).fit_transform(target, reference=reference)
    assert np.linalg.norm(moved - truth) < 0.5 * np.linalg.norm(target - truth)
