"""The default recipe, on synthetic images and a grader whose faults we know."""

import itertools

import gues
import numpy as np
import pytest
from gues import Calling, Gues, InputError, Options
from gues.default.spots import spot_scores
from gues.default.steps import Decision, quadratic_kappa
from gues.running_means import POINTS, RunningMeans
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import cohen_kappa_score


def run(stream, images, batch=16):
    return np.concatenate([stream.step(images[start : start + batch]) for start in range(0, len(images), batch)])


def score(said, grades):
    return np.mean(said == grades) + cohen_kappa_score(grades, said, weights="quadratic")


@pytest.mark.parametrize("batch", [1, 16, 150])
def test_it_gains_with_three_queries_an_image(batch, eyes, noisy_grader):
    (images, grades), asked = eyes, []
    stream = Gues(lambda batch: asked.append(len(batch)) or noisy_grader(batch))
    scores = run(stream, images, batch)
    assert sum(asked) == 3 * len(images)
    assert scores.min() >= 0
    np.testing.assert_allclose(scores.sum(1), 1)
    assert score(scores.argmax(1), grades) > score(noisy_grader(images).argmax(1), grades) + 0.1
    assert stream.verdict == "adapted"


@pytest.mark.parametrize("common", [0, 4])
def test_a_changed_case_mix_neither_invents_disease_nor_hides_it(common, eyes, noisy_grader):
    images, grades = eyes
    rows = np.random.default_rng(0).permutation([*np.flatnonzero(grades == common)] * 5 + [*range(20)])
    own, said = noisy_grader(images[rows]).argmax(1), run(Gues(noisy_grader), images[rows]).argmax(1)
    assert said.mean() == pytest.approx(own.mean(), abs=0.1)
    referable = grades[rows] >= 2
    assert np.sum(said[~referable] >= 2) <= np.sum(own[~referable] >= 2)
    assert np.sum(said[referable] < 2) <= np.sum(own[referable] < 2)


@pytest.mark.parametrize("noise", [0.4, 0.6])
def test_mild_mistakes_on_healthy_eyes_are_not_traded_for_referrals(noise):
    grades = np.arange(5.0)
    logs = -((np.random.default_rng(0).normal(0, noise, (1024, 1)) - grades) ** 2)
    said = Decision.fit(logs, grades, logs.argmax(1), 3)(logs).argmax(1)
    assert np.sum(said >= 2) <= np.sum(logs.argmax(1) >= 2)


def test_where_the_grader_sees_no_disease_neither_do_we(eyes, noisy_grader):
    def grader(batch):
        return softmax(np.log(noisy_grader(batch)) - 9 * np.arange(5), axis=1)

    assert not grader(eyes[0]).argmax(1).any()
    assert not run(Gues(grader), eyes[0]).argmax(1).any()


def test_a_grader_that_mirroring_upsets_is_left_alone(eyes, noisy_grader):
    stream = Gues(grader := lambda batch: noisy_grader(batch, noise=30))
    np.testing.assert_allclose(run(stream, eyes[0][:96]), grader(eyes[0][:96]))
    assert stream.verdict == "unchanged"
    report = gues.adapt(grader, eyes[0][:40])
    assert (report.verdict, [check.passed for check in report.checks["pooling"]]) == ("unchanged", [True, False])


def test_arrays_in_memory_give_what_their_files_give(eyes, noisy_grader, tmp_path):
    for index, image in enumerate(images := eyes[0][:40]):
        Image.fromarray(image).save(tmp_path / f"{index:02}.png", compress_level=0)
    report, filed = gues.adapt(noisy_grader, images), gues.adapt(noisy_grader, tmp_path, tmp_path / "out")
    assert (report.chosen, report.reason, report.checks) == ("regrading", filed.reason, filed.checks)
    gues.save(report.predictor, tmp_path / "saved")
    said = gues.predict(report.predictor, images).scores
    for folder in ("out", "saved"):
        np.testing.assert_allclose(gues.predict(tmp_path / folder, images, grader=noisy_grader).scores, said)
    bare = gues.load(tmp_path / "out", grader=noisy_grader).history.source
    np.testing.assert_allclose(gues.predict(bare, images).scores, noisy_grader(images))
    assert not np.allclose(said, noisy_grader(images), atol=0.01)


def test_columns_in_the_alphabets_order(eyes, noisy_grader):
    """Named, they give the result of the true order. Unnamed, they are not taken for grades."""
    order, names = [1, 2, 0, 4, 3], "Mild,Moderate,No_DR,Proliferate_DR,Severe"
    named, unnamed = (Gues(lambda x: noisy_grader(x)[:, order], calling=Calling(classes=c)) for c in (names, ()))
    np.testing.assert_allclose(run(named, eyes[0][:64]), run(Gues(noisy_grader), eyes[0][:64])[:, order], atol=1e-3)
    run(unnamed, eyes[0][:64])
    assert unnamed.stream.regrader.pooling
    assert not unnamed.stream.regrader.decision


def test_bare_grades_gain_too(eyes, noisy_grader):
    images, grades = eyes
    said = run(Gues(lambda batch: noisy_grader(batch).argmax(1)), images).argmax(1)
    assert score(said, grades) > score(noisy_grader(images).argmax(1), grades) + 0.05


def test_state_is_bounded_and_predict_changes_nothing(eyes, noisy_grader):
    stream = Gues(noisy_grader, Options(settings={"regrading": {"window": 64}}))
    run(stream, eyes[0])
    assert len(stream.stream.state()[1]["answerer.logs"]) == 64
    np.testing.assert_allclose(stream.predict(eyes[0][:9])[:1], stream.predict(eyes[0][:1]))
    assert stream.stream.means.images == len(eyes[0])


def test_a_long_history_stays_short_and_exact():
    history = RunningMeans()
    for index in range(1000):
        history.add(3, {"value": index})
    assert len(history.totals["value"]) <= 2 * POINTS
    assert (history.images, history.mean("value")) == (3000, 499.5)


def test_decisions_are_the_best_that_exhaustive_search_finds_at_their_mean_grade():
    p, grades = np.random.default_rng(1).dirichlet([0.6] * 3, 7), np.arange(3.0)
    distances = np.subtract.outer(grades, grades) ** 2

    def expected_score(said):
        table = p.T @ np.eye(3)[list(said)] / len(p)
        return np.trace(table) - np.sum(distances * table) / (table.sum(1) @ distances @ table.sum(0))

    said = Decision.fit(np.log(p), grades, np.array([0, 0, 0, 1, 2, 2, 2]), 1)(np.log(p)).argmax(1)
    rivals = [other for other in itertools.product(range(3), repeat=7) if sum(other) == 7]
    assert said.sum() == 7
    assert expected_score(said) == pytest.approx(max(map(expected_score, rivals)))


def test_spots_rise_with_the_grade_at_any_exposure_and_size(eyes):
    images, grades = eyes[0][:40], eyes[1][:40]
    scores = spot_scores(images)[:, 0]
    assert np.corrcoef(scores, grades)[0, 1] > 0.8
    assert np.corrcoef(scores, spot_scores(images.repeat(2, 1).repeat(3, 2) // 2)[:, 0])[0, 1] > 0.95
    assert np.isfinite(spot_scores(np.zeros((1, 5, 5, 3), np.uint8))).all()


@given(st.integers(0, 99))
def test_kappa_is_scikit_learns(seed):
    true, said = np.random.default_rng(seed).choice([0, 1, 3, 4], (2, 30))
    assert quadratic_kappa(true, said) == pytest.approx(
        cohen_kappa_score(true, said, labels=range(5), weights="quadratic")
    )


def test_batches_that_are_empty_or_not_images(noisy_grader):
    assert not len(Gues(noisy_grader).step(np.empty((0, 8, 8, 3), np.uint8)))
    for batch in (np.zeros((1, 8, 8, 3)), np.zeros((1, 3, 8, 8), np.uint8), np.zeros((8, 8, 3), np.uint8)):
        with pytest.raises(InputError, match="uint8 of shape"):
            Gues(noisy_grader).step(batch)
