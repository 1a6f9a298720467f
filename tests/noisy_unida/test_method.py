import csv
import json
import shutil
from pathlib import Path

import noisy_unida
import numpy as np
import openpyxl
import pytest
from da_core.data import Unlabelled, with_classes
from da_core.evaluation.classification import Predictions
from fomo_shift.synthetic import SECOND_SITE, Acquisition, write_tiles
from noisy_unida import InputError, Options
from noisy_unida.commands import workflow
from noisy_unida.default.label_noise import clean
from noisy_unida.metrics import open_set_scores
from noisy_unida.protocol import SPLITS, corrupt

MEANS, SITE = np.split(np.random.default_rng(0).normal(size=(13, 200)), [12])


def blobs(classes, rows, seed, shift=0):
    y = np.repeat(list(classes), rows)
    return (MEANS[y] + np.random.default_rng(seed).normal(size=(len(y), 200)) + shift * SITE).astype("f4"), y


def task(folder, source_classes, target_classes, noise="S20", rows=40, shift=1):
    x, y = blobs(range(source_classes), 60, 1)
    np.savez(folder / "source.npz", x=x, y=corrupt(y, source_classes, noise, 0))
    np.savez(folder / "target.npz", **dict(zip("xy", blobs(target_classes, rows, 2, shift), strict=True)))
    return folder / "source.npz", folder / "target.npz", folder / "model"


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("noise", ["S0", "P20", "S45", "P45"])
def test_cleaning_recovers_the_labels_the_rate_and_the_transitions(noise):
    x, y = blobs(range(8), 80, 1)
    cleaned = clean(x, given := corrupt(y, 8, noise, 0), 8)
    assert np.mean(cleaned.posterior.argmax(1) == y) > 0.98
    assert cleaned.noise_rate == pytest.approx(np.mean(given != y), abs=0.02)
    np.testing.assert_allclose(
        cleaned.transition, [np.bincount(given[y == k], minlength=8) / 80 for k in range(8)], atol=0.04
    )


def test_a_class_whose_commonest_label_is_wrong_keeps_its_name():
    x, y = blobs(range(6), 50, 1)
    flipped = np.arange(300) % 50 < np.where(y == 2, 32, 15)
    assert np.mean(clean(x, (y + flipped) % 6, 6).posterior.argmax(1) == y) > 0.98


def test_a_patients_rows_do_not_vouch_for_each_other():
    patient, random = np.repeat(range(40), 20), np.random.default_rng(0)
    x = MEANS[patient % 4] + 0.7 * random.normal(size=(40, 200))[patient] + random.normal(size=(800, 200))
    cleaned = clean(x, (patient + (patient < 8)) % 4, 4, patient)
    assert sorted(cleaned.suspects) == list(range(160))


@pytest.mark.parametrize("classes", [2, 5])
def test_overlapping_classes_are_not_taken_for_noise(classes):
    y = np.arange(500) % classes
    cleaned = clean(0.06 * MEANS[y] + np.random.default_rng(0).normal(size=(500, 200)), y, classes)
    assert (cleaned.judged, len(cleaned.suspects)) == (False, 0)


def test_a_stray_setting_does_not_switch_a_stage_on(tmp_path):
    with pytest.raises(InputError, match="no stage `divergence`"):
        noisy_unida.adapt(*task(tmp_path, 2, [0]), options=Options(settings={"divergence": {"noise_rate": 0.2}}))


def test_a_rare_class_with_clean_labels_is_not_cleaned_away():
    x, y = blobs(range(4), [300, 300, 30, 4], 1)
    assert len(clean(x, y, 4).suspects) == 0


@pytest.mark.parametrize(
    ("source_classes", "target_classes"),
    [(8, [0, 1, 2, 3, 8, 9, 10]), (8, range(8)), (8, [0, 1, 2]), (8, [5]), (3, [0, 1, 8]), (2, [0, 1, 8]), (2, [0, 1])],
)
def test_the_default_needs_no_threshold_for_any_overlap(tmp_path, source_classes, target_classes):
    source, target, model = task(tmp_path, source_classes, target_classes)
    report = noisy_unida.adapt(source, target, model)
    assert noisy_unida.evaluate(model, target).metrics["h_score"] > 90
    assert report.evidence["absent_classes"] == [str(k) for k in range(source_classes) if k not in target_classes]


def test_the_files_for_the_data_owner_and_single_predictions(tmp_path):
    source, target, model = task(tmp_path, 8, [0, 1, 2, 3, 8, 9])
    assert workflow.main(["adapt", "--source", str(source), "--target", str(target), "--out", str(model)]) == 0
    truth = np.repeat(range(8), 60)
    wrong = {str(row): str(truth[row]) for row in np.flatnonzero(corrupt(truth, 8, "S20", 0) != truth)}
    assert {row["id"]: row["likely_label"] for row in table(model / "suspects.csv")} == wrong
    assert {(int(row["id"]) // 40, row["group"]) for row in table(model / "unknown.csv")} in (
        {(4, "1"), (5, "2")},
        {(4, "2"), (5, "1")},
    )

    # Class 11 was in neither domain, so it has no true neighbours to borrow from.
    later = blobs([2, 11], 1, 3, shift=1)[0]
    for name, rows in (("both", later), ("one", later[:1])):
        np.save(tmp_path / f"{name}.npy", rows)
        noisy_unida.predict(model, tmp_path / f"{name}.npy", tmp_path / f"{name}.csv")
    both, one = table(tmp_path / "both.csv"), table(tmp_path / "one.csv")
    assert [row["label"] for row in both] == ["2", "unknown"]
    assert float(one[0]["score_2"]) == pytest.approx(float(both[0]["score_2"]), abs=1e-5)


@pytest.mark.parametrize(("target_classes", "rows"), [([0, 1], 4), ([8, 9, 10, 11], 40)])
def test_with_too_little_to_go_on_the_source_only_model_is_kept(tmp_path, target_classes, rows):
    source, target, model = task(tmp_path, 8, target_classes, rows=rows)
    assert noisy_unida.adapt(source, target, model).verdict == "unchanged"
    noisy_unida.train(source, tmp_path / "plain")
    assert (model / "weights.safetensors").read_bytes() == (tmp_path / "plain/weights.safetensors").read_bytes()


@pytest.mark.parametrize(("recipe", "classes"), [("paper", 2), ("paper", 3), ("paper", 8), ("divergence", 8)])
def test_divergence_optimisation_learns_through_noise(tmp_path, recipe, classes):
    source, target, model = task(tmp_path, classes, [0, 1, 8], shift=0.2)
    options = Options(recipe=recipe, settings={"divergence": {"steps": 200, "warm_up": 30}})
    report = noisy_unida.adapt(source, target, model, options=options)
    metrics = noisy_unida.evaluate(model, target).metrics
    assert metrics["known_accuracy"] > 70
    assert metrics["unknown_recall"] > 50
    assert report.curves["divergence/share_common"][-1][1] > 0


def test_the_paper_recipe_fine_tunes_a_backbone_and_its_twin_does_too(tmp_path, tiny_encoder):
    from safetensors.numpy import load_file

    source, target = (
        write_tiles(tmp_path / "s", 24, Acquisition(), 0, 32),
        write_tiles(tmp_path / "t", 12, SECOND_SITE, 1, 32),
    )
    settings = {
        "encoder": {"name": str(tiny_encoder), "size": 32},
        "divergence": {"steps": 3, "warm_up": 1, "batch": 4},
    }
    options = Options(recipe="paper", settings=settings)
    noisy_unida.adapt(source, target, tmp_path / "adapted", options=options)
    noisy_unida.train(source, tmp_path / "twin", options=options)
    start = load_file(tiny_encoder / "model.safetensors")["conv1.0.weight"]
    for name in ("adapted", "twin"):
        tuned = load_file(tmp_path / name / "weights.safetensors")["network.features.backbone.conv1.0.weight"]
        assert 0 < np.abs(tuned - start).mean() < np.abs(start).mean() / 2
        noisy_unida.predict(tmp_path / name, target, tmp_path / f"{name}.csv")
        assert len(table(tmp_path / f"{name}.csv")) == 12


def test_a_damaged_target_image_is_refused_before_fine_tuning(tmp_path, tiny_encoder, monkeypatch):
    source, target = (write_tiles(tmp_path / name, 12, Acquisition(), 0, 32) for name in "st")
    (target / "torn.png").write_bytes(b"\x89PNG")
    monkeypatch.setattr("noisy_unida.learner.optimise", lambda *_: pytest.fail("training started"))
    options = Options(recipe="paper", settings={"encoder": {"name": str(tiny_encoder), "size": 32}})
    with pytest.raises(InputError, match=r"torn\.png"):
        noisy_unida.adapt(source, target, tmp_path / "model", options=options)


def test_a_source_class_called_unknown_stays_apart_from_new_things(tmp_path):
    names = np.array(["cat", "unknown", "dog", "new"])
    for name, (x, y) in (("s", blobs(range(3), 40, 1)), ("t", blobs(range(4), 40, 2))):
        np.savez(tmp_path / name, x=x, y=names[y])
    noisy_unida.adapt(tmp_path / "s.npz", target := tmp_path / "t.npz", model := tmp_path / "model")
    noisy_unida.predict(model, target, tmp_path / "p.csv")
    said = [row["label"] for row in table(tmp_path / "p.csv")]
    assert said == np.repeat(["cat", "unknown (source)", "dog", "unknown"], 40).tolist()
    assert noisy_unida.evaluate(model, target).headline == 100


def test_scores_by_hand():
    names, said = list("aabbxxxy"), np.array(["a", "a", "b", "unknown", "unknown", "c", "c", "a"])
    truth = with_classes(Unlabelled(Path(), names, None), names)
    scores = open_set_scores(Predictions(names, said, ["a", "b", "c", "unknown"], np.zeros((8, 4))), truth)
    assert scores.metrics == pytest.approx(
        {"h_score": 37.5, "accuracy": 175 / 3, "known_accuracy": 75, "unknown_recall": 25}
    )


def test_the_noise_has_the_papers_transition_matrices():
    labels = np.repeat(range(4), 20_000)
    for noise, row in (("P20", [0.8, 0.2, 0, 0]), ("S45", [0.55, 0.15, 0.15, 0.15])):
        found = [np.bincount(given, minlength=4) / 20_000 for given in corrupt(labels, 4, noise, 0).reshape(4, -1)]
        np.testing.assert_allclose(found, [np.roll(row, k) for k in range(4)], atol=0.015)
    assert [(len(split.common), len(split.source_private)) for split in SPLITS.values()] == [(10, 10), (10, 5), (6, 3)]


def test_a_model_says_whether_samples_can_be_read_back_from_it(tmp_path):
    source, target, _ = task(tmp_path, 4, [0, 1, 8])
    np.savez(tmp_path / "lone.npz", **dict(zip("xy", blobs(range(3), [30, 30, 1], 1), strict=True)))
    noisy_unida.adapt(source, target, tmp_path / "adapted")
    noisy_unida.train(source, tmp_path / "plain")
    noisy_unida.train(tmp_path / "lone.npz", tmp_path / "lone")
    details = [json.loads((tmp_path / name / "model.json").read_text()) for name in ("adapted", "plain", "lone")]
    assert [found["holds_samples"] for found in details] == [True, False, True]


def test_the_tables_can_be_workbooks_in_which_labels_stay_text(tmp_path):
    names, (x, y) = np.array(["-ve", "=1+1", "007"]), blobs(range(3), 40, 1)
    np.savez(tmp_path / "s.npz", x=x, y=names[np.r_[1, y[1:]]])
    noisy_unida.train(tmp_path / "s.npz", model := tmp_path / "model", options=Options(settings={"tables": "xlsx"}))
    _, suspect = openpyxl.load_workbook(model / "suspects.xlsx").active.rows
    assert [(cell.value, cell.data_type) for cell in suspect[:3]] == [("0", "s"), ("=1+1", "s"), ("-ve", "s")]
    assert not list(model.glob("*.csv"))


def test_training_and_scoring_keep_to_their_splits(tmp_path):
    (x, y), split = blobs(range(3), 40, 1), np.resize(["train", "test"], 120)
    np.savez(both := tmp_path / "both.npz", x=x, y=(y + (split == "test")) % 3, split=split)
    noisy_unida.train(both, model := tmp_path / "model")
    assert table(model / "suspects.csv") == []
    assert noisy_unida.evaluate(model, both).metrics["known_accuracy"] == 0


def test_a_model_moves_with_its_local_encoder(tmp_path, tiny_encoder):
    source = write_tiles(tmp_path / "s", 24, Acquisition(), 0, 32)
    encoder = shutil.copytree(tiny_encoder, tmp_path / "project/encoder")
    options = Options(settings={"encoder": {"size": 32}})
    noisy_unida.train(source, tmp_path / "project/model", encoder=str(encoder), options=options)
    noisy_unida.predict(tmp_path / "project/model", source, tmp_path / "before.csv")
    noisy_unida.predict((tmp_path / "project").rename(tmp_path / "moved") / "model", source, tmp_path / "after.csv")
    assert table(tmp_path / "after.csv") == table(tmp_path / "before.csv")


def test_arrays_give_what_files_give(tmp_path):
    source, target, model = task(tmp_path, 8, [0, 1, 2, 8])
    noisy_unida.adapt(source, target, model)
    with np.load(source) as home, np.load(target) as away:
        found = noisy_unida.predict(noisy_unida.adapt((home["x"], home["y"]), away["x"]).predictor, away["x"])
    np.testing.assert_allclose(found.scores, noisy_unida.predict(model, target).scores, atol=1e-6)
    assert set(found.labels) == {"0", "1", "2", "unknown"}


def test_a_trained_model_is_taken_only_if_it_fits(tmp_path):
    source, target, model = task(tmp_path, 8, [0, 1, 2, 8])
    noisy_unida.train(source, plain := tmp_path / "plain")
    assert noisy_unida.adapt(source, target, model, model=plain).verdict == "adapted"
    assert table(model / "suspects.csv") == table(plain / "suspects.csv") != []
    for start, options in ((model, Options()), (plain, Options(recipe="paper"))):
        with pytest.raises(InputError, match="--model"):
            noisy_unida.adapt(source, target, model=start, options=options)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_target_of_a_row_or_two_is_left_alone(rows):
    report = noisy_unida.adapt(blobs(range(3), 30, 1), blobs([0], rows, 2)[0])
    assert report.verdict == "unchanged"
    assert f"there are {rows}" in report.reason
