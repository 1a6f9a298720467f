import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from irg_sfod.boxes import UNSURE
from irg_sfod.faster_rcnn.augmentation import StrongView, mirrored
from irg_sfod.faster_rcnn.optimiser import GuardedOptimiser
from irg_sfod.recipes import RECIPES, Optimiser, Views
from torchvision.ops import masks_to_boxes

PAPER = RECIPES["paper"].teaching


@given(st.integers(0, 1000))
def test_a_box_follows_its_object_through_flip_and_zoom(seed):
    torch.manual_seed(seed)
    pixels = torch.zeros(3, 60, 100, dtype=torch.uint8)
    pixels[:, 20:40, 30:55] = 255
    pixels, corners = mirrored(pixels, torch.tensor([[30.0, 20, 55, 40]]))
    strong = StrongView.of(pixels, Views(zoom=2, colour=False))
    corners, _ = strong.targets(corners, torch.tensor([0]))
    assert strong.pixels.shape == pixels.shape
    assert torch.allclose(corners, masks_to_boxes(strong.pixels[:1] > 127) + torch.tensor([0, 0, 1, 1]), atol=1)


@given(st.integers(0, 1000), st.integers(0, 280), st.integers(0, 180))
def test_a_crop_holds_its_object_wherever_that_lies(seed, left, top):
    torch.manual_seed(seed)
    pixels, box = torch.zeros(3, 200, 300, dtype=torch.uint8), torch.tensor([left, top, left + 12.0, top + 12])
    pixels[:, top : top + 12, left : left + 12] = 255
    strong = StrongView.of(pixels, Views(colour=False), 64, box)
    corners, labels = strong.targets(box[None], torch.tensor([0]))
    assert (strong.pixels.shape, labels.tolist()) == ((3, 64, 64), [0])
    assert torch.allclose(corners, masks_to_boxes(strong.pixels[:1] > 127) + torch.tensor([0, 0, 1, 1]), atol=1)


def test_objects_cropped_away_are_dropped_and_slivers_are_unsure():
    view = StrongView(torch.zeros(3, 50, 50), torch.ones(4), torch.full([4], -20), None)
    corners = torch.tensor([[0.0, 0, 10, 10], [0, 20, 25, 40], [15, 20, 45, 40]])
    assert view.targets(corners, torch.tensor([0, 1, 2]))[1].tolist() == [UNSURE, 2]


def test_the_papers_strong_view_changes_pixels_and_moves_nothing():
    torch.manual_seed(0)
    pixels, corners = torch.randint(256, (3, 40, 60), dtype=torch.uint8), torch.tensor([[1.0, 2, 30, 35]])
    view = StrongView.of(pixels, PAPER.views)
    assert not torch.equal(view.pixels, pixels)
    assert torch.equal(view.place(corners)[0], corners)


@pytest.mark.parametrize("loss", [lambda w: w.sum() * torch.inf, lambda w: (w - 1).sqrt().sum()], ids=["loss", "slope"])
def test_a_step_that_is_not_finite_is_skipped(loss):
    weight = torch.nn.Parameter(torch.ones(2))
    optimiser = GuardedOptimiser(
        torch.nn.ParameterList([weight]), Optimiser(kind="sgd", rate=0.25, decay=0, schedule="constant"), steps=10
    )
    assert optimiser.step(0, lambda: {"loss": loss(weight)}) == {}
    optimiser.step(1, lambda: {"loss": weight.sum()})
    assert (weight.tolist(), optimiser.skipped) == ([0.75, 0.75], 0.1)


def test_the_papers_rate_warms_up_for_1000_steps_and_drops_tenfold_at_step_50000():
    training = RECIPES["paper"].training
    optimiser = GuardedOptimiser(torch.nn.Linear(1, 1), training.optimiser, training.steps)
    expected = {0: 1e-6, 500: 5.005e-4, 1000: 1e-3, 49_999: 1e-3, 50_000: 1e-4}
    assert {step: optimiser.rate(step) for step in expected} == pytest.approx(expected)
