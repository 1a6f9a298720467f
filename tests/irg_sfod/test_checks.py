import numpy as np
import pytest
from da_core import Candidate
from irg_sfod.boxes import UNSURE, Detections
from irg_sfod.default.checks import Agreement, no_collapse, not_helped, overall, steadier, unsteady
from irg_sfod.default.pseudo_labels import fused, pseudo_labels
from irg_sfod.recipes import Labels

BEFORE = Agreement(np.array([100.0, 100, 6]), np.array([70.0, 70, 3]))


def test_a_hand_worked_agreement():
    corners = np.array([[0, 0, 10, 10], [20, 0, 30, 10]])
    first = Detections(corners, np.array([0, 0]), np.array([0.8, 0.6]))
    second = Detections(corners + 1, np.array([0, 1]), np.array([0.5, 0.4]))
    nothing = first[np.array([], int)]
    measured = Agreement.of([first, nothing], [second, nothing], 3)
    assert measured.expected == pytest.approx([0.95, 0.2, 0])
    assert measured.confirmed == pytest.approx([0.4, 0, 0])
    assert not overall(Agreement.of([nothing], [nothing], 3)).any()


def test_dropping_a_hard_class_does_not_raise_agreement():
    before, after = overall(BEFORE, Agreement(np.array([100.0, 100, 0]), np.array([70.0, 70, 0])))
    assert after < before


@pytest.mark.parametrize(
    ("expected", "confirmed", "stays"),
    [
        ([100, 100, 6], [70, 69, 3], False),  # nothing to gain
        ([100, 160, 6], [70, 112, 3], True),  # more, and as steady
        ([100, 250, 6], [70, 112, 3], False),  # more, but mostly mistakes
        ([100, 100, 2], [70, 70, 1], False),  # a class thins out
        ([100, 100, 2], [90, 90, 1], True),  # for a clear gain
    ],
)
def test_a_correction_must_show_a_benefit(expected, confirmed, stays):
    assert all(check.passed for check in steadier(BEFORE, Agreement(np.array(expected), np.array(confirmed)))) == stays


def test_only_a_class_that_gained_nothing_falls_back():
    assert not_helped(BEFORE, Agreement(np.array([100.0, 160, 6]), np.array([68.0, 110, 4]))).tolist() == [0]


def test_steady_answers_show_no_shift():
    assert unsteady(BEFORE).passed
    assert not unsteady(Agreement(BEFORE.expected, 0.9 * BEFORE.expected)).passed


def test_fusing_views_by_hand():
    box, other = np.array([0.0, 0, 10, 10]), np.array([30.0, 0, 40, 10])
    first = Detections(np.stack([box, other]), np.array([0, 0]), np.array([0.9, 0.6]))
    second = Detections(np.stack([box + 1, box]), np.array([0, 1]), np.array([0.3, 0.2]))
    found = fused([first, second, first[np.array([], int)]])
    assert found.corners == pytest.approx(np.stack([box + 0.25, other, box]))
    assert (found.labels.tolist(), found.scores) == ([0, 0, 1], pytest.approx([0.4, 0.2, 0.2 / 3]))
    assert not len(fused([first[np.array([], int)]] * 3))


@pytest.mark.parametrize(("least", "faint"), [(1, 1), (2, UNSURE)])
def test_a_faint_class_gets_pseudo_labels_from_its_own_threshold_unless_they_are_few(least, faint):
    labels, scores = np.array([0, 0, 0, 1, 1, 1, 1]), np.array([0.99, 0.95, 0.5, 0.6, 0.4, 0.3, 0.06])
    ((_, given),) = pseudo_labels(
        [Detections(np.zeros((7, 4)), labels, scores)], 3, Labels(share=1, least=least, unsure=0.1)
    )
    assert given.tolist() == [0, 0, UNSURE, faint, UNSURE, UNSURE]


@pytest.mark.parametrize(
    ("expected", "confirmed", "fault"),
    [
        ([100, 110, 6], [80, 90, 4], ""),
        ([40, 40, 3], [39, 39, 3], "Detections went to 40% of their number."),
        ([400, 400, 24], [390, 390, 20], "Detections went to 400% of their number."),
        ([100, 100, 1], [95, 95, 1], "The class rare lost most of its steady detections."),
        ([400, 60, 6], [390, 59, 6], "37% of the class mix moved."),
        ([100, 100, 6], [60, 60, 3], "Agreement between views did not rise."),
    ],
)
def test_signs_of_collapse(expected, confirmed, fault):
    signs = no_collapse(BEFORE, Agreement(np.array(expected), np.array(confirmed)), ["a", "b", "rare"], skipped=0)
    assert Candidate("self-training", None, "", signs).objection == fault
