"""Each loss against a plain transcription of its equation, and each step against what it may update."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from noisy_unida import losses
from noisy_unida.divergence import Updates, boundary
from noisy_unida.networks import CosineHeads, RowFeatures, TwoHeads
from noisy_unida.recipes import Divergence
from scipy.special import softmax
from scipy.stats import entropy


@given(seed=st.integers(0, 999), classes=st.integers(2, 20), sharpness=st.sampled_from([0.3, 1, 4]))
def test_each_loss_follows_its_equation(seed, classes, sharpness):
    random = np.random.default_rng(seed)
    p1, p2 = softmax(sharpness * random.normal(size=(2, 36, classes)), axis=2)
    y, log_p = random.integers(classes, size=36), torch.tensor(np.log([p1, p2]))
    delta, m = boundary(Divergence(), classes)

    each = [
        -math.log(a[k]) - math.log(b[k]) + 0.1 * (entropy(a, b) + entropy(b, a))
        for a, b, k in zip(p1, p2, y, strict=True)
    ]
    for rate, kept in ((0.2, 28), (0.45, 19), (0, 36)):
        assert losses.small_loss(log_p, torch.tensor(y), rate, 0.1) == pytest.approx(np.mean(sorted(each)[:kept]))

    c = -(p1 * np.log(p2)).sum(1) - (p2 * np.log(p1)).sum(1)
    np.testing.assert_allclose(divergence := losses.cross_divergence(log_p), c)
    near = [min(max(abs(value - delta), m), 2) for value in c if value < 2 * delta]
    assert losses.divergence_separation(divergence, delta, m) == pytest.approx(-np.mean(near or [0]))
    assert losses.capped_divergence(divergence, delta) == pytest.approx(np.minimum(c, 2 * delta).mean())
    assert losses.capped_divergence(divergence, delta, torch.arange(36) < 5) == pytest.approx(
        np.minimum(c[:5], 2 * delta).mean()
    )

    e = [-np.sum(p * np.log(p + 1e-5)) for p in (p1 + p2) / 2]
    assert losses.entropy_separation(log_p, delta, m) == pytest.approx(
        -np.mean([max(abs(v - delta / 2), m / 2) for v in e])
    )


def test_empty_selections_give_zero_and_no_gradient():
    logits = torch.tensor([[[200.0, 0]], [[0, 200.0]]], requires_grad=True)
    divergence = losses.cross_divergence(log_p := logits.log_softmax(2))
    total = losses.divergence_separation(divergence, 1, 0.5) + losses.capped_divergence(divergence, 1, divergence < 0)
    (total := total + losses.small_loss(log_p, torch.tensor([0]), 0.5, 0.1)).backward()
    assert total == 0
    assert not logits.grad.any()


def test_the_heads_are_cosines_at_a_temperature_of_a_twentieth():
    heads, features = CosineHeads(4, 3), torch.randn(5, 4)
    heads.weight.data *= 3
    heads.rescale()
    cosines = torch.cosine_similarity(features[None, :, None], heads.weight[:, None], dim=3)
    torch.testing.assert_close(heads(features), (cosines / 0.05).log_softmax(2), atol=1e-4, rtol=0)
    assert not torch.allclose(*heads.weight)


def test_the_heads_raise_the_divergence_and_the_features_lower_it():
    torch.manual_seed(0)
    network = TwoHeads(RowFeatures(torch.zeros(6), torch.eye(6), None), 3)
    # A high threshold keeps every sample below the cap, and a rate near 1 leaves no source loss.
    updates = Updates(network, Divergence(threshold=50), noise_rate=0.99)
    x, y, t = torch.randn(20, 6), torch.randint(3, (20,)), torch.randn(20, 6)

    def change(step):
        old = copy.deepcopy(network)
        step()
        before, after = (losses.cross_divergence(n.heads(n.features(t))).mean() for n in (old, network))
        still = [
            torch.equal(*(next(getattr(n, part).parameters()) for n in (old, network)))
            for part in ("features", "heads")
        ]
        return (after - before).sign().item(), still

    assert change(lambda: updates.maximise(x, y, t)) == (1, [True, False])
    assert change(lambda: updates.minimise(t, torch.ones(20, dtype=bool))) == (-1, [False, True])
