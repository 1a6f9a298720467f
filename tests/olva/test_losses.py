"""Losses, plans and the optimiser against the equations, written out plainly."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from olva.default.muon import orthogonalised
from olva.default.networks import Hybrid, cross_entropy_and_dice
from olva.default.self_training import unbalanced_plan
from olva.paper import losses
from olva.paper.losses import exact_plan
from olva.paper.networks import UNet, Vae
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from speed.plain import olva as plain
from torch.distributions import Normal, kl_divergence


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_segmentation_losses_are_the_papers_sums_at_its_resolution():
    maps, y = torch.rand(3, 4, 256, 256).double(), (torch.rand(3, 4, 256, 256) > 0.999).double()
    squares, dice = plain.segmentation_losses(maps, y)
    torch.testing.assert_close(losses.squared_error(maps, y), squares)
    torch.testing.assert_close(losses.dice_loss(maps, y), dice)


@pytest.mark.parametrize("loss", [losses.squared_error, losses.dice_loss])
def test_a_loss_does_not_depend_on_resolution(loss):
    maps, y = torch.rand(2, 3, 8, 8), (torch.rand(2, 3, 8, 8) > 0.8).float()
    finer = (part.repeat_interleave(4, 2).repeat_interleave(4, 3) for part in (maps, y))
    torch.testing.assert_close(loss(*finer), loss(maps, y))


def test_kl_agrees_with_torch_distributions():
    mean, log_variance = torch.randn(2, 5, 7)
    expected = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).sum(1).mean()
    torch.testing.assert_close(losses.kl_divergence(mean, log_variance), expected)


def test_soft_masks_minimise_the_default_loss():
    logits = torch.randn(2, 3, 8, 8, requires_grad=True)
    cross_entropy_and_dice(logits, logits.detach().softmax(1)).backward()
    assert logits.grad.abs().max() < 1e-7


@given(st.integers(2, 20), st.integers(0, 1000))
def test_exact_transport_is_the_best_assignment(m, seed):
    a, b = np.random.default_rng(seed).normal(size=(2, m, 5))
    cost = cdist(a, b, "sqeuclidean")
    plan = exact_plan(a := torch.tensor(a), b := torch.tensor(b))
    np.testing.assert_allclose([plan.sum(0).tolist(), plan.sum(1).tolist()], 1 / m)
    assert losses.transport_loss(plan, a, b).item() == pytest.approx(cost[linear_sum_assignment(cost)].mean())


def test_transport_pulls_both_domains_together():
    a, b = torch.zeros(1, 1, requires_grad=True), torch.ones(1, 1, requires_grad=True)
    losses.transport_loss(exact_plan(a, b), a, b).backward()
    assert (a.grad.item(), b.grad.item()) == (-2, 2)


def test_the_unbalanced_plan_leaves_out_what_only_one_domain_has():
    plan = unbalanced_plan(torch.tensor([[0.0], [1.0]]), torch.tensor([[1.0], [0.0], [5.0]]))
    assert plan.argmax(1).tolist() == [1, 0]
    assert plan[:, 2].sum() < 0.1 * plan.sum()


def test_orthogonalising_keeps_singular_vectors_and_evens_their_values():
    u, _, v = torch.linalg.svd(torch.randn(8, 40), full_matrices=False)
    inner = u.T @ orthogonalised(u @ torch.logspace(0, 1.3, 8).diag() @ v) @ v.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < inner.diag().min() <= inner.diag().max() < 1.3


def test_network_sizes():
    vae, hybrid = (sum(p.numel() for p in kind(4, 256, 128).parameters()) for kind in (Vae, Hybrid))
    assert vae == 1_782_436
    assert hybrid < 2_000_000


def test_the_papers_maps_are_thresholded_at_one_half():
    logits = torch.tensor([[-0.1, -2.0], [0.1, -2.0], [0.1, 0.2]])[..., None, None]
    assert UNet(2, 64, 2).probabilities(logits, 1).argmax(1).flatten().tolist() == [0, 1, 2]
