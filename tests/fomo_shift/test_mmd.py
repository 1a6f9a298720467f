import numpy as np
import pytest
import torch
from fomo_shift import FomoShift
from fomo_shift.paper.losses import choose_bandwidths, mmd2
from fomo_shift.paper.networks import LinearAdapter, MlpAdapter
from speed.plain import fomo_shift as plain


def test_a_hand_worked_case():
    x, y = torch.tensor([[0.0], [2.0]]), torch.tensor([[0.0], [1.0]])
    expected = np.exp(-2) + np.exp(-0.5) - (1 + 2 * np.exp(-0.5) + np.exp(-2)) / 2
    assert mmd2(x, y, torch.ones(1)).item() == pytest.approx(expected)
    assert plain.mmd2(x, y, 1).item() == pytest.approx(expected)


def test_the_loss_its_gradient_and_its_bandwidth_follow_their_equations():
    random = np.random.default_rng(0)
    x, y = torch.tensor(random.normal(size=(10, 3))), torch.tensor(random.normal(1, 2, size=(9, 3)))
    grid = torch.tensor([0.3, 1, 5]).double()
    expected = torch.stack([plain.mmd2(x, y.requires_grad_(), sigma) for sigma in grid])
    torch.testing.assert_close(mmd2(x, y, grid), expected)
    torch.testing.assert_close(*(torch.autograd.grad(v.mean(), y)[0] for v in (mmd2(x, y, grid), expected)))
    torch.testing.assert_close(choose_bandwidths(x, y, "dynamic")[0], plain.bandwidth(x, y))


@pytest.mark.parametrize("make", [lambda: LinearAdapter(6), lambda: LinearAdapter(6, 2), lambda: MlpAdapter(6, 4)])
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


def test_equal_rows_leave_the_gradient_finite():
    y = torch.ones(40, 3, requires_grad=True)
    mmd2(torch.ones(40, 3), y, choose_bandwidths(y, y, "multiple")).sum().backward()
    assert y.grad.isfinite().all()
