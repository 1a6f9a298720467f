import numpy as np
import pytest
from da_core import Candidate
from irg_sfod.boxes import Detections
from irg_sfod.default.checks import Agreement, no_collapse, no_less_steady, overall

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


def test_new_statistics_may_thin_a_class_out_only_for_a_clear_gain():
    thinned = np.array([100.0, 100, 2])
    assert no_less_steady(BEFORE, Agreement(BEFORE.expected, BEFORE.confirmed * 0.99)).passed
    assert not no_less_steady(BEFORE, Agreement(thinned, np.array([70.0, 70, 1]))).passed
    assert no_less_steady(BEFORE, Agreement(thinned, np.array([90.0, 90, 1]))).passed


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
