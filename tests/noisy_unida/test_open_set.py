"""The default recipe on synthetic embeddings whose classes are not tight, equal clusters."""

import csv
from pathlib import Path

import noisy_unida
import numpy as np
import pytest
from noisy_unida import InputError
from noisy_unida.default.checks import Evidence
from noisy_unida.default.prototypes import Threshold
from noisy_unida.default.source import fit_source

MEANS, SITE = np.split(np.random.default_rng(0).normal(size=(25, 64)), [24])
FORMAT_1 = Path(__file__).parents[1] / "fixtures/noisy-unida/model"


def draw(means, rows, seed, shift=0, noise=1):
    y = np.repeat(range(len(means)), rows)
    x = means[y] + noise * np.random.default_rng(seed).normal(size=(len(y), 64)) + shift * SITE
    return x.astype("f4"), y


def adapted(folder, source, target):
    """The report, and the adapted model's labels for the target."""
    np.savez(folder / "source.npz", x=source[0], y=source[1])
    np.save(folder / "target.npy", target)
    report = noisy_unida.adapt(folder / "source.npz", folder / "target.npy", folder / "model")
    noisy_unida.predict(folder / "model", folder / "target.npy", folder / "said.csv")
    with (folder / "said.csv").open() as file:
        return report, np.array([row["label"] for row in csv.DictReader(file)])


def failed(checks):
    return [check.name for check in checks if not check.passed]


@pytest.mark.parametrize("seed", range(3))
def test_another_class_mix_at_the_same_site_changes_nothing(tmp_path, seed):
    x, y = draw(0.6 * MEANS[:5], [150, 4, 4, 4, 4], seed)
    report, said = adapted(tmp_path, draw(0.6 * MEANS[:5], 80, 9), x)
    assert np.mean(said[y > 0] == y[y > 0].astype(str)) > 0.8
    assert report.verdict == "unchanged"


def test_rare_classes_survive_a_shift(tmp_path):
    x, y = draw(MEANS[:8], [100, 100, 3, 3, 3, 3, 50, 50], 1, shift=0.7)
    report, said = adapted(tmp_path, draw(MEANS[:6], 60, 2), x)
    rare = (y > 1) & (y < 6)
    assert report.verdict == "adapted"
    assert np.mean(said[rare] == y[rare].astype(str)) > 0.8
    assert np.mean(said[y >= 6] == "unknown") > 0.9


def test_a_class_may_be_several_clusters(tmp_path):
    """Each class is two opposite clusters, so its mean says nothing."""
    means = np.r_[MEANS[:4], -MEANS[:4], MEANS[4:7]]
    (home, labels), (x, y) = draw(means[:8], 40, 1, noise=0.5), draw(means, 30, 2, noise=0.5)
    said = adapted(tmp_path, (home, labels % 4), x)[1]
    assert np.mean(said[y < 8] == (y[y < 8] % 4).astype(str)) > 0.9
    assert np.mean(said[y >= 8] == "unknown") > 0.6


@pytest.mark.parametrize("shift", [0.3, 3])
def test_a_target_that_shares_no_class_stays_unknown(tmp_path, shift):
    """Near the source, each new class is a little like a known one, as a binder is like a notebook."""
    new = MEANS[12:] + (0.25 * MEANS[:12] if shift < 1 else 0)
    report, said = adapted(tmp_path, draw(MEANS[:12], 40, 1, noise=0.5), draw(new, 30, 2, shift, noise=0.5)[0])
    assert np.mean(said == "unknown") > 0.85
    assert report.verdict == "unchanged"


def test_new_classes_that_the_source_model_lets_through_tighten_its_threshold(tmp_path):
    x, y = draw(np.r_[MEANS[:6], 0.6 * MEANS[:3] + 0.7 * MEANS[6:9]], 50, 2, noise=0.5)
    report, said = adapted(tmp_path, draw(MEANS[:6], 60, 1, noise=0.5), x)
    assert report.chosen == "a new threshold"
    assert np.mean(said[y < 6] == y[y < 6].astype(str)) > 0.95
    assert np.mean(said[y >= 6] == "unknown") > 0.7
    assert np.mean(noisy_unida.predict(tmp_path / "model/source", x).labels[y >= 6] == "unknown") < 0.5


def test_the_threshold_by_hand():
    """The distances are 0.3 and 0.9, then 0.3 and 0.4. A quarter of the way from 0.2 is 0.375, then 0.25."""
    scores = 1 - np.array([[0.3, 0.9, 1], [1, 0.4, 0.3]]) ** 2
    np.testing.assert_allclose(Threshold(np.array(0.2), np.array(0.25))(scores), [-0.075, 0.05])


def test_a_model_that_takes_answers_back_or_barely_names_a_cluster_is_refused():
    (x, y), (target, truth) = draw(MEANS[:4], 40, 1), draw(MEANS[:6], 40, 2)
    evidence = Evidence(fit_source(x, np.eye(4, dtype="f4")[y]), target)
    right = np.where(truth < 4, -0.2, 0.2)
    assert failed(evidence.for_matching(evidence.scores, right)) == []
    assert failed(evidence.for_matching(evidence.scores, np.where(truth == 0, 0.2, right))) == ["answers_kept"]
    assert failed(evidence.for_matching(evidence.scores, np.where(truth == 5, -0.01, right))) == ["firmness"]


def test_patients_are_held_out_whole():
    patient, random = np.repeat(range(40), 10), np.random.default_rng(0)
    x = (MEANS[patient % 4] + random.normal(size=(40, 64))[patient] + 0.1 * random.normal(size=(400, 64))).astype("f4")
    by_row, by_patient = (fit_source(x, np.eye(4, dtype="f4")[patient % 4], groups) for groups in (None, patient))
    assert by_patient.held_out.max(1).mean() < by_row.held_out.max(1).mean() - 0.1


def test_units_and_origin_do_not_matter():
    (x, y), target = draw(MEANS[:4], 40, 1), draw(MEANS[1:6], 30, 2, shift=0.7)[0]
    plain, moved = (
        noisy_unida.predict(noisy_unida.adapt((f(x), y), f(target)).predictor, f(target))
        for f in (lambda v: v, lambda v: 1e-4 * (v + 50))
    )
    np.testing.assert_allclose(moved.scores, plain.scores, atol=0.01)


@pytest.mark.parametrize(
    ("rows", "columns", "noise"), [([1, 1], 64, 1), ([30, 1, 2], 64, 1), ([30, 30], 1, 1), ([30, 30], 8, 0)]
)
def test_degenerate_sources_give_finite_scores(rows, columns, noise):
    (x, y), target = draw(MEANS[: len(rows)], rows, 1, noise=noise), draw(MEANS[:4], 10, 2, noise=noise)[0]
    model = noisy_unida.adapt((x[:, :columns], y), target[:, :columns]).predictor
    assert np.isfinite(noisy_unida.predict(model, target[:, :columns]).scores).all()


def test_a_model_of_format_1_answers_alike_once_saved_anew(tmp_path):
    old = noisy_unida.load(FORMAT_1)
    noisy_unida.save(old, tmp_path / "model")
    x = np.random.default_rng(0).normal(size=(20, old.width))
    np.testing.assert_array_equal(noisy_unida.predict(tmp_path / "model", x).scores, noisy_unida.predict(old, x).scores)


def test_a_model_of_another_source_is_refused():
    source = draw(MEANS[:4], 30, 1)
    with pytest.raises(InputError, match="--model"):
        noisy_unida.adapt(source, source[0], model=noisy_unida.train(draw(MEANS[4:8], 30, 1)))
