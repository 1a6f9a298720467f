"""Pseudo-labels and the translation of intensities, on hand-made cases."""

from types import SimpleNamespace

import numpy as np
import ot
import torch
from olva.default.networks import cross_entropy_and_dice
from olva.default.pseudo_labels import UNKNOWN, trusted_classes
from olva.default.sliding_window import Prediction
from olva.default.translation import palette, translated
from olva.preprocessing.augmentation import one_hot


def labels_from(p, doubt=1):
    found = Prediction(torch.stack([1 - p, p])[None], 100, None, None)
    model = SimpleNamespace(classes=2, solid=[], predict_slices=lambda *_, **__: found)
    return trusted_classes(model, None, doubt)[0]


def test_a_structure_of_which_the_model_is_unsure_keeps_its_expected_size():
    p = torch.linspace(0.1, 0.6, 400).view(20, 20)
    assert (p > 0.5).sum() == 80
    assert abs((labels_from(p) == 1).sum() - 140) <= 1


def test_a_sharp_outline_stays_where_it_is_and_only_its_middle_is_unknown():
    p = torch.sigmoid(torch.linspace(-10, 10, 400)).view(20, 20)
    assert abs((labels_from(p) == 1).sum() - 200) <= 1
    unknown = p[labels_from(p, 3) == UNKNOWN]
    np.testing.assert_allclose([unknown.min(), unknown.max()], [0.25, 0.75], atol=0.03)


def test_unknown_pixels_teach_nothing():
    classes, logits = torch.randint(-1, 3, (2, 8, 8)), torch.randn(2, 3, 8, 8, requires_grad=True)
    cross_entropy_and_dice(logits, one_hot(classes, 3)).backward()
    assert torch.equal(logits.grad.abs().sum(1) == 0, classes == UNKNOWN)


def test_translation_is_the_optimal_transport_within_each_structure():
    torch.manual_seed(0)
    classes = torch.zeros(3, 64, 64, dtype=torch.uint8)
    classes[:, 32:], classes[:, :2] = 1, 2
    source, target = torch.randn(3, 1, 64, 64), torch.rand(3, 1, 64, 64) + 5 * (classes[:, None] == 1)
    painted = translated(source[:, 0], classes, palette(source, classes, 3), palette(target, classes % 2, 3))
    for index in (0, 1):
        start, found, goal = (x[:, 0][classes == index].double().numpy() for x in (source, painted[:, None], target))
        exact = len(start) * ot.emd_1d(start, goal, dense=False) @ goal
        assert np.median(np.abs(found - exact)) < 0.03
    assert torch.equal(painted[classes == 2], source[:, 0][classes == 2])  # the target lacks it
