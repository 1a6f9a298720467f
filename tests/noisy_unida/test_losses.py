"""Each loss against a plain transcription of its equation, and each step against what it may update."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from noisy_unida.paper import losses
from noisy_unida.paper.algorithm import Updates, boundary
from noisy_unida.paper.networks import CosineHeads, RowFeatures, TwoHeads
from noisy_unida.recipes import Divergence
from scipy.special import softmax
from scipy.stats import entropy
from speed.plain import noisy_unida as plain


@given(seed=st.integers(0, 999), classes=st.integers(2, 20), sharpness=st.sampled_from([0.3, 1, 4]))
def test_each_loss_follows_its_equation(seed, classes, sharpness):
    random = np.random.default_rng(seed)
    p1, p2 = softmax(sharpness * random.normal(size=(2, 36, classes)), axis=2)
    y, log_p = random.integers(classes, size=36), torch.tensor(np.log([p1, p2]))
    delta, m = boundary(Divergence(), classes)

    for rate in (0.2, 0.45, 0):
        expected = plain.source_loss(*log_p, torch.tensor(y), rate)
        torch.testing.assert_close(losses.small_loss(log_p, torch.tensor(y), rate, 0.1), expected)
    np.testing.assert_allclose(losses.symmetric_kl(log_p), entropy(p1, p2, axis=1) + entropy(p2, p1, axis=1))

    c = plain.divergence(*log_p)
    np.testing.assert_allclose(divergence := losses.cross_divergence(log_p), c)
    apart = losses.divergence_separation(divergence, delta, m) + losses.entropy_separation(log_p, delta, m)
    torch.testing.assert_close(apart, plain.separation(*log_p, delta, m))
    assert losses.capped_divergence(divergence, delta) == pytest.approx(np.minimum(c.numpy(), 2 * delta).mean())


def test_empty_selections_give_zero_and_no_gradient():
    logits = torch.tensor([[[200.0, 0]], [[0, 200.0]]], requires_grad=True)
    divergence = losses.cross_divergence(log_p := logits.log_softmax(2))
    total = losses.divergence_separation(divergence, 1, 0.5)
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


@pytest.mark.parametrize("hidden", [None, 6])
def test_the_heads_raise_the_divergence_and_the_features_lower_it(hidden):
    torch.manual_seed(0)
    network = TwoHeads(RowFeatures(torch.zeros(6), torch.eye(6), hidden), 3)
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
    assert change(lambda: updates.minimise(t, torch.ones(20, dtype=torch.bool))) == (-1, [False, True])


def test_whole_iterations_equal_a_plain_transcription():
    torch.manual_seed(0)
    network, settings = TwoHeads(RowFeatures(torch.zeros(6), torch.eye(6), None), 9), Divergence(warm_up=0)
    twin, updates = copy.deepcopy(network), Updates(network, settings, 0.2)
    batches = [(torch.randn(20, 6), torch.randint(9, (20,)), torch.randn(20, 6)) for _ in range(4)]
    shares = [updates.iterate(index, *batch)["share_common"] for index, batch in enumerate(batches, 1)]
    schedule = [(0.01 * (1 + index / 500) ** -0.75, *batch) for index, batch in enumerate(batches, 1)]
    plain.train(twin.features, twin.heads.weight, schedule, 0.2, np.log(9), 1)
    assert max(shares) > 0  # step C ran
    torch.testing.assert_close(network.features.state_dict(), twin.features.state_dict(), atol=1e-5, rtol=0)
