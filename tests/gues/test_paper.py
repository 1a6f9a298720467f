"""The published parts against OpenCV, torch's own formulas and a plain transcription."""

import copy

import numpy as np
import pytest
import torch
from da_core.storage.model_folder import StoredModel
from gues import Calling, Gues, InputError, Options, baselines
from gues.paper import losses
from gues.paper.algorithm import Editor
from gues.paper.networks import Vae
from gues.paper.saliency import saliency, saliency_target
from gues.recipes import Generator
from hypothesis import given
from hypothesis import strategies as st
from speed.plain import gues as plain
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence

TINY, UNIT = {"size": 32, "width": 2}, Calling(pixels="unit", answers="logits")


def test_saliency_of_a_hand_worked_image():
    image = torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    image[0, 16:32, 16:40], image[0, 44:50, 8:56] = 200, 90
    s = saliency(image)[0].long()
    assert [s.sum(), s[24, 28], s[46, 30], s[0, 0], s[38, 30]] == [659775, 239, 96, 175, 231]


@given(st.integers(8, 150), st.integers(8, 150), st.integers(0, 99))
def test_saliency_is_opencvs(height, width, seed):
    images = np.random.default_rng(seed).integers(256, size=(2, height, width, 3), dtype=np.uint8)
    images[:, : height // 2] //= 3
    ours, theirs = saliency(torch.tensor(images)).numpy(), np.stack([plain.saliency(image) for image in images])
    assert np.array_equal(ours[ours < 255], theirs[ours < 255])  # OpenCV wraps around above 255


def test_a_flat_image_has_no_saliency():
    assert not saliency(torch.full((1, 40, 30, 3), 77, dtype=torch.uint8)).any()


def test_the_target_is_prepared_as_with_opencv(eyes):
    ours = saliency_target(torch.tensor(eyes[0][:1]), 224)[0, 0].numpy()
    assert np.corrcoef(ours.ravel(), plain.saliency_target(eyes[0][0], 224).ravel())[0, 1] > 0.98


def test_the_generator_has_the_published_size():
    with torch.device("meta"):
        vae = Vae(224, 128, 10).eval()
        assert vae(torch.empty(2, 3, 224, 224), torch.empty(2, 10))[0].shape == (2, 3, 224, 224)
    assert round(sum(value.numel() for value in vae.parameters()) / 1e6, 1) == 41.1


def test_losses_are_torchs():
    mean, log_variance, logits = torch.randn(3, 6, 5, generator=torch.manual_seed(0))
    divergence = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).sum(1).mean()
    entropy = Categorical(logits=logits).entropy().mean()
    torch.testing.assert_close(losses.divergence(mean, log_variance), divergence)
    torch.testing.assert_close(baselines.entropy(logits), entropy)
    diversity = Categorical(logits.softmax(1).mean(0)).entropy()
    torch.testing.assert_close(baselines.information(logits), entropy - diversity)
    assert losses.reconstruction(torch.ones(2, 3, 4, 4), torch.zeros(2, 3, 4, 4)) == 24


def test_steps_equal_the_plain_transcription(eyes):
    editor = Editor(Generator(**TINY, learning_rate=0.01), "cpu", 0)
    vae, random = copy.deepcopy(editor.network), editor.random.clone_state()
    optimiser = torch.optim.SGD(vae.parameters(), 0.01, momentum=0.9)
    for images in np.split(eyes[0][:6, ::7, ::7].copy(), 2):
        noise = torch.stack([torch.randn(3, 10, generator=random) for _ in range(2)])
        theirs = plain.step(vae, optimiser, images, saliency_target(torch.tensor(images), 32), noise)
        assert np.abs(editor(images, True) - theirs.astype(int)).max() <= 1
    torch.testing.assert_close(editor.network.state_dict(), vae.state_dict(), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(("blend", "red"), [("reference", 111), ("sum", 129)])
def test_the_fixed_map(blend, red):
    # 0.8 × 100 + 0.2 × 123.7 + 0.1 × 58.4, and 100 + 0.5 × 58.4
    editor = baselines.FixedMap(Generator(blend=blend), "cpu", 0)
    assert editor(np.full((1, 2, 2, 3), 100, np.uint8), True)[0, 0, 0, 0] == red


def test_the_controls_differ_from_the_paper_in_what_they_learn(eyes):
    weights = {}
    for mode in ("learned", "shuffled", "untrained"):
        editor = baselines.EDITORS[mode](Generator(**TINY, mode=mode, learning_rate=0.01), "cpu", 0)
        start = editor.network.decoder[-2].weight.detach().clone()
        editor(eyes[0][:2], True)
        weights[mode] = editor.network.decoder[-2].weight
    assert weights["untrained"].equal(start)
    assert not weights["learned"].equal(start)
    assert not weights["learned"].equal(weights["shuffled"])


def small_network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 5, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.BatchNorm1d(4), nn.Linear(4, 5))


@pytest.mark.parametrize(("recipe", "moving", "rate"), [("tent", (1, 5), 2.5e-4), ("shot", (0, 1, 5), 1e-3)])
def test_tuning_equals_a_plain_loop_and_spares_the_users_module(recipe, moving, rate, eyes):
    module, twin = small_network(), small_network()
    stream = Gues(module, Options(recipe=recipe), UNIT)
    optimiser = torch.optim.SGD([value for index in moving for value in twin[index].parameters()], rate, momentum=0.9)
    for images in np.split(eyes[0][:24], 3):
        p = twin(torch.tensor(images).permute(0, 3, 1, 2) / 255).softmax(1)
        optimiser.zero_grad()
        (Categorical(p).entropy().mean() - (recipe == "shot") * Categorical(p.mean(0)).entropy()).backward()
        optimiser.step()
        np.testing.assert_allclose(stream.step(images), p.detach(), atol=1e-5)
    tuned = dict(stream.stream.adapter.network.module.named_parameters())
    torch.testing.assert_close(tuned, dict(twin.named_parameters()), atol=1e-6, rtol=0)
    torch.testing.assert_close(module.state_dict(), small_network().state_dict())


@pytest.mark.parametrize("recipe", ["paper", "gues-tent", "gues-shot"])
def test_single_images_stored_state_and_prediction(recipe, eyes):
    options, images = Options(recipe=recipe, settings={"generator": TINY}), eyes[0][:, ::4, ::3]
    first, second = (Gues(small_network(), options, UNIT) for _ in range(2))
    first.step(images[:1]), first.step(images[1:3])
    second.stream.resume(StoredModel("gues", *copy.deepcopy(first.stream.state())))
    for start in (3, 5):
        np.testing.assert_allclose(first.step(images[start:][:2]), second.step(images[start:][:2]), atol=1e-6)
    np.testing.assert_allclose(first.predict(images[:3])[:1], first.predict(images[:1]), atol=1e-4)


def test_tuning_a_black_box_is_refused(noisy_grader):
    with pytest.raises(InputError, match="needs weights"):
        Gues(noisy_grader, Options(recipe="tent"))
