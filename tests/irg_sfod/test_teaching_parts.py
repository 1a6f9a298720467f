import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from irg_sfod.boxes import Detections
from irg_sfod.descent import Descent
from irg_sfod.pseudo_labels import class_thresholds, pseudo_labels
from irg_sfod.recipes import RECIPES, Labels, Optimiser, Views
from irg_sfod.views import UNSURE, Example, StrongView
from torchvision.ops import masks_to_boxes

PAPER = RECIPES["paper"].teaching


@given(st.integers(0, 1000))
def test_a_box_follows_its_object_through_flip_and_zoom(seed):
    torch.manual_seed(seed)
    pixels = torch.zeros(3, 60, 100, dtype=torch.uint8)
    pixels[:, 20:40, 30:55] = 255
    weak = Example(pixels, torch.tensor([[30.0, 20, 55, 40]]), torch.tensor([0])).mirrored()
    strong = StrongView.of(weak.pixels, Views(zoom=2, colour=False)).example(weak.corners, weak.labels)
    assert strong.pixels.shape == pixels.shape
    assert torch.allclose(strong.corners, masks_to_boxes(strong.pixels[:1] > 127) + torch.tensor([0, 0, 1, 1]), atol=1)


def test_objects_cropped_away_are_dropped_and_slivers_are_unsure():
    view = StrongView(torch.zeros(3, 50, 50), torch.ones(4), torch.full([4], -20))
    corners = torch.tensor([[0.0, 0, 10, 10], [0, 20, 25, 40], [15, 20, 45, 40]])
    assert view.example(corners, torch.tensor([0, 1, 2])).labels.tolist() == [UNSURE, 2]


def test_the_papers_strong_view_changes_pixels_and_moves_nothing():
    torch.manual_seed(0)
    pixels, corners = torch.randint(256, (3, 40, 60), dtype=torch.uint8), torch.tensor([[1.0, 2, 30, 35]])
    view = StrongView.of(pixels, PAPER.views)
    assert not torch.equal(view.pixels, pixels)
    assert torch.equal(view.place(corners)[0], corners)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [(PAPER.labels, [0, 0]), (Labels(share=1, unsure=0.1), [0, 0, UNSURE, 1, UNSURE, UNSURE])],
)
def test_a_faint_class_gets_labels_only_from_its_own_threshold(settings, expected):
    labels, scores = np.array([0, 0, 0, 1, 1, 1, 1]), np.array([0.99, 0.95, 0.5, 0.6, 0.4, 0.3, 0.06], np.float32)
    thresholds = class_thresholds([Detections(np.zeros((7, 4)), labels, scores)], 3, settings)
    _, taught = pseudo_labels(
        torch.zeros(7, 4), torch.tensor(labels), torch.tensor(scores), thresholds, settings.unsure
    )
    assert taught.tolist() == expected
    assert thresholds[2] == settings.threshold


@pytest.mark.parametrize("loss", [lambda w: w.sum() * torch.inf, lambda w: (w - 1).sqrt().sum()], ids=["loss", "slope"])
def test_a_step_that_is_not_finite_is_skipped(loss):
    weight = torch.nn.Parameter(torch.ones(2))
    descent = Descent([weight], Optimiser(kind="sgd", rate=0.25, decay=0, schedule="constant"), steps=10)
    assert descent.step(0, lambda: {"loss": loss(weight)}) == {}
    descent.step(1, lambda: {"loss": weight.sum()})
    assert (weight.tolist(), descent.skipped, descent.diverged) == ([0.75, 0.75], 1, False)


def test_the_papers_rate_warms_up_for_1000_steps_and_drops_tenfold_at_step_50000():
    training = RECIPES["paper"].training
    descent = Descent([torch.nn.Parameter(torch.ones(1))], training.optimiser, training.steps)
    expected = {0: 1e-6, 500: 5.005e-4, 1000: 1e-3, 49_999: 1e-3, 50_000: 1e-4}
    assert {step: descent.rate(step) for step in expected} == pytest.approx(expected)
