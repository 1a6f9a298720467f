"""The verbs, on synthetic phantoms."""

import csv
import io
import json
import shutil
import tracemalloc
from dataclasses import replace

import nibabel
import numpy as np
import olva
import pandas as pd
import pytest
import torch
from da_core.training import Trainer
from olva import InputError, Options, method
from olva.commands import workflow
from olva.default import self_training
from olva.default.checks import Diagnosis, cautions, checks, structure_checks
from olva.default.sizes import hold_sizes
from olva.io.nifti import Volume
from olva.preprocessing.slices import Slices, Stack, stored
from olva.source import solid_classes, usual_classes
from safetensors.numpy import load_file

KINDS = ("images", "labels")
BRIEF = {"steps": 4, "batch": 4}
TINY = {"slicing": {"size": 64}, "source": BRIEF, "adaptation": BRIEF}


def weights(folder):
    return load_file(folder / "weights.safetensors")


def changed(first, second):
    theirs = weights(second)
    return {name for name, array in weights(first).items() if not np.array_equal(array, theirs[name])}


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_adapting_gains_on_the_other_modality(world, trained, tmp_path):
    settings = {"slicing": {"size": 64}, "adaptation": {"steps": 100, "rounds": 2}}
    report = olva.adapt(world / "source", world / "target", tmp_path, model=trained, options=Options(settings=settings))
    before, after = (olva.evaluate(model, world / "target").headline for model in (trained, tmp_path))
    assert report.verdict == "adapted"
    assert after > before + 3
    assert not changed(trained, tmp_path / "source")
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 3


def test_harmful_adaptation_returns_the_source_model(world, trained, tmp_path):
    options = Options(settings=TINY | {"adaptation": {"steps": 3, "rounds": 1, "learning_rate": 0.5}})
    report = olva.adapt(world / "source", world / "target", tmp_path, model=trained, options=options)
    assert report.verdict == "unchanged"
    assert not changed(trained, tmp_path)


@pytest.mark.parametrize(("name", "value"), [("source_dice", 80), ("target_plausibility", 75), ("size_gap", 0.5)])
def test_each_sign_of_harm_is_enough(name, value):
    before = {"source_dice": 90, "target_plausibility": 80, "size_gap": 0.2}
    assert [check.name for check in checks(before, before | {name: value}) if not check.passed] == [name]
    assert all(check.passed for check in checks(before | {name: value}, before))


@pytest.mark.parametrize(
    ("relative", "after", "passes"), [(1, 80, False), (1, 130, True), (1, 200, False), (2, 60, True), (0.4, 250, True)]
)
def test_one_structure_may_change_size_only_towards_the_sources(relative, after, passes):
    def diagnosis(kidney):
        return Diagnosis({}, [], [], [], {"liver": (np.full(3, 900), 1), "kidney": (np.full(3, kidney), relative)})

    assert [check.passed for check in structure_checks(diagnosis(100), diagnosis(after))] == [True, passes]


@pytest.mark.parametrize("share", [0.6, 2])
def test_a_structure_is_held_to_its_limit_and_never_enlarged(share, world, trained):
    model = olva.load(trained)
    stacks = [next(model.windows(Volume.open(file)))[1] for file in sorted((world / "test/images").iterdir())]

    def sizes():
        return np.array([model.predict_slices(stack).classes.flatten().bincount() for stack in stacks])

    before = sizes()
    hold_sizes(model, Slices(stacks, io.BytesIO()), {3: share * before[:, 3]})
    np.testing.assert_allclose(np.median(sizes() / before, 0)[1:], [1, 1, min(share, 1)], atol=0.1)


def test_the_commands_write_masks_a_ranking_and_scores(world, trained, tmp_path, capsys):
    scans = shutil.copytree(world / "test", tmp_path / "scans")
    scan = nibabel.load(scans / "images/phantom000.nii.gz")
    noise = np.random.default_rng(0).permutation(scan.get_fdata().ravel()).reshape(scan.shape)
    nibabel.Nifti1Image(noise, scan.affine).to_filename(scans / "images/=noise.nii")
    assert workflow.main(["predict", str(trained), str(scans), "--out", str(tmp_path / "masks")]) == 0
    mask = nibabel.load(tmp_path / "masks/phantom000.nii.gz")
    assert mask.shape == scan.shape
    np.testing.assert_array_equal(mask.affine, scan.affine)
    assert np.unique(mask.dataobj).tolist() == [0, 205, 500, 600]
    assert rows(tmp_path / "masks/plausibility.csv")[0]["id"] == "'=noise.nii"

    assert workflow.main(["evaluate", str(trained), str(world / "test"), "--table", str(tmp_path / "scores.csv")]) == 0
    table, dice = rows(tmp_path / "scores.csv"), json.loads(capsys.readouterr().out)["dice"]
    assert 80 < dice == pytest.approx(np.mean([float(row["dice"]) for row in table]), abs=0.01)
    ours, truth = mask.get_fdata() == 205, nibabel.load(scans / "labels/phantom000.nii.gz").get_fdata() == 205
    assert float(table[0]["dice"]) == pytest.approx(200 * (ours & truth).sum() / (ours.sum() + truth.sum()))


def test_nnunets_regions_are_scored_into_a_workbook(world, trained, tmp_path):
    scans = shutil.copytree(world / "test", tmp_path / "scans")
    (scans / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "all": [205, 500, 600], "=in": 500}}))
    scores = olva.evaluate(trained, scans, table=tmp_path / "scores.xlsx")
    olva.predict(trained, scans, tmp_path / "masks")
    ours, truth = (
        nibabel.load(f / "phantom000.nii.gz").get_fdata() > 0 for f in (tmp_path / "masks", scans / "labels")
    )
    table = pd.read_excel(tmp_path / "scores.xlsx")
    assert table.structure.tolist() == ["all", "=in"] * 2
    assert table.dice[0] == pytest.approx(200 * (ours & truth).sum() / (ours.sum() + truth.sum()))
    assert scores.headline == pytest.approx(table.dice.mean())


def test_images_and_arrays_in_memory_give_what_their_files_give(world, trained, tmp_path):
    scans, masks = ([nibabel.load(file) for file in sorted((world / "test" / kind).iterdir())] for kind in KINDS)
    pairs, model = [(torch.tensor(scan.get_fdata()), scan.affine) for scan in scans], olva.load(trained)
    olva.predict(trained, world / "test", tmp_path / "masks")
    expected = nibabel.load(tmp_path / "masks/phantom000.nii.gz")
    for given in (scans, pairs, scans[0], pairs[0], (pairs, masks)):
        found = olva.predict(model, given)[0].image
        np.testing.assert_array_equal(found.dataobj, expected.dataobj)
        np.testing.assert_array_equal(found.affine, expected.affine)
    assert olva.evaluate(model, (pairs, masks)).metrics == olva.evaluate(trained, world / "test").metrics
    for wrong, message in ((pairs[0][0], "affine"), ([], "no scans")):
        with pytest.raises(InputError, match=message):
            olva.predict(model, wrong)


def test_a_model_trained_in_memory_adapts_and_is_saved(world, tmp_path):
    source = tuple([nibabel.load(world / "source" / kind / "phantom000.nii.gz")] for kind in KINDS)
    model = olva.train(source, options=(options := Options(recipe="olva-1", settings=TINY)))
    report = olva.adapt(source, nibabel.load(world / "target/images/phantom000.nii.gz"), model=model, options=options)
    olva.save(model, tmp_path / "before")
    olva.save(report.predictor, tmp_path / "after")
    assert changed(tmp_path / "before", tmp_path / "after")


def test_a_model_keeps_its_sources_regions(world, tmp_path):
    source = shutil.copytree(world / "test", tmp_path / "source")
    (source / "dataset.json").write_text(json.dumps({"labels": {"heart": [205, 500, 600], "blood": [500, 600]}}))
    olva.train(source, tmp_path / "model", options=Options(settings=TINY))
    found = olva.evaluate(tmp_path / "model", world / "test").metrics
    assert [name for name in found if name.startswith("dice/")] == ["dice/heart", "dice/blood"]


def test_single_slices_with_upper_case_names_and_no_orientation(world, tmp_path):
    for kind in KINDS:
        (tmp_path / "flat" / kind).mkdir(parents=True)
        image = nibabel.Nifti1Image(nibabel.load(world / "test" / kind / "phantom000.nii.gz").dataobj[..., 5], None)
        image.header.set_zooms((2.5, 2.5))
        image.to_filename(tmp_path / "flat" / kind / "A.NII.GZ")
    olva.adapt(
        tmp_path / "flat",
        shutil.copytree(tmp_path / "flat", tmp_path / "copy"),
        tmp_path / "model",
        options=Options(settings=TINY),
    )
    olva.predict(tmp_path / "model", tmp_path / "flat", tmp_path / "masks")
    assert json.loads((tmp_path / "model/model.json").read_text())["grid"]["frame"][0] == [0, 0, 1]
    assert nibabel.load(tmp_path / "masks/A.NII.GZ").shape == (64, 64)


@pytest.mark.parametrize("out", ["images", "labels", ".", "mask.nii.gz"])
def test_predict_never_replaces_scans_or_drawn_masks(world, trained, tmp_path, out):
    scans = shutil.copytree(world / "test", tmp_path / "scans")
    with pytest.raises(InputError, match="--out"):
        olva.predict(trained, scans, scans / out, options=Options(overwrite=True))


def test_a_bad_target_scan_is_refused_before_training(world, tmp_path, monkeypatch):
    target = shutil.copytree(world / "target", tmp_path / "target")
    (file := target / "images/phantom001.nii.gz").write_bytes(file.read_bytes()[:5000])
    monkeypatch.setattr(Trainer, "run", lambda *_: pytest.fail("training started"))
    with pytest.raises(InputError, match="phantom001"):
        olva.adapt(world / "source", target, tmp_path / "out")


def test_a_taken_table_is_blamed_on_its_own_option(world, trained, tmp_path):
    (table := tmp_path / "scores.csv").touch()
    with pytest.raises(InputError, match="Choose another --table"):
        olva.evaluate(trained, world / "test", table=table)


def test_a_source_that_holds_the_target_is_refused(world, tmp_path):
    with pytest.raises(InputError, match="both --source and --target"):
        olva.adapt(world / "target", world / "target/images", tmp_path)


def test_overwriting_leaves_no_mask_of_an_earlier_run(world, trained, tmp_path):
    for _ in range(2):
        olva.predict(trained, world / "test", tmp_path, options=Options(overwrite=True))
    with pytest.raises(InputError, match="phantom001"):
        olva.predict(trained, world / "test/images/phantom000.nii.gz", tmp_path, options=Options(overwrite=True))


@pytest.mark.parametrize("fault", [{"source_dice": 20}, {"size_gap": 3}, {"target_plausibility": 40}])
def test_a_poor_model_comes_with_a_caution(fault):
    sound = {"source_dice": 90, "source_plausibility": 80, "target_plausibility": 75, "size_gap": 0.1}
    assert not cautions(sound, sound)
    assert "Do not trust" in cautions(sound | fault, sound | fault)[0]


def test_a_stray_value_in_one_mask_is_not_a_usual_structure():
    masks = torch.tensor([[[[1, 2]]], [[[1, 0]]], [[[1, 0]]]], dtype=torch.uint8)
    with stored(Stack(mask.float(), 1, mask) for mask in masks) as slices:
        assert usual_classes(slices, range(1, 3)) == [1]


def test_a_model_of_another_design_is_refused(world, trained, tmp_path):
    with pytest.raises(InputError, match="differs in slicing"):
        olva.adapt(
            world / "source",
            world / "target",
            tmp_path,
            model=trained,
            options=Options(settings={"slicing": {"size": 96}}),
        )


@pytest.mark.parametrize("recipe", ["olva-1", "olva-r-1"])
def test_one_scan_recipes_retrain_only_the_latent_layer(world, tmp_path, recipe):
    options = Options(recipe=recipe, settings=TINY)
    olva.train(world / "source", tmp_path / "vae", options=options)
    report = olva.adapt(world / "source", world / "target", tmp_path / "out", options=options)
    assert changed(tmp_path / "vae", tmp_path / "out") == {"network.latent.maps.weight", "network.latent.maps.bias"}
    assert ("retraining/reconstruction" in report.curves) == (recipe == "olva-r-1")


def test_the_papers_transport_term_lowers_the_transport_cost(world, tmp_path):
    def cost(alpha):
        settings = TINY | {"adaptation": {"steps": 25, "batch": 4, "learning_rate": 1e-3, "alpha": alpha}}
        options = Options(recipe="paper", settings=settings)
        report = olva.adapt(world / "source", world / "target", tmp_path / str(alpha), options=options)
        return np.mean([value for _, value in report.curves["alignment/transport"][-5:]])

    assert cost(10) < cost(0) / 2


@pytest.mark.parametrize("recipe", ["vae-0", "unet-0"])
def test_source_only_recipes_leave_the_model_unchanged(world, tmp_path, recipe):
    options = Options(recipe=recipe, settings=TINY | {"adaptation": None})
    olva.train(world / "source", tmp_path / "source", options=options)
    assert olva.adapt(world / "source", world / "target", tmp_path / "out", options=options).verdict == "unchanged"
    assert not changed(tmp_path / "source", tmp_path / "out")


def test_a_run_gives_the_same_weights_when_resumed_or_started_from_its_source_model(world, tmp_path, monkeypatch):
    options = Options(settings=TINY | {"adaptation": BRIEF | {"rounds": 1, "alpha": 0.01, "pairing": "transport"}})
    for name in ("checks", "structure_checks"):
        monkeypatch.setattr(method, name, lambda *_: [])
    olva.train(world / "source", tmp_path / "source", options=options)
    olva.adapt(world / "source", world / "target", tmp_path / "whole", model=tmp_path / "source", options=options)

    start, blended, calls = Trainer.start, self_training.blended, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return blended(*arguments)

    monkeypatch.setattr(Trainer, "start", lambda *inputs: replace(start(*inputs), checkpoint_seconds=0))
    monkeypatch.setattr(self_training, "blended", interrupted)
    with pytest.raises(KeyboardInterrupt):
        olva.adapt(world / "source", world / "target", tmp_path / "resumed", options=options)
    olva.adapt(world / "source", world / "target", tmp_path / "resumed", options=options)
    assert len(calls) == 5
    assert changed(tmp_path / "whole", tmp_path / "source")
    assert not changed(tmp_path / "whole", tmp_path / "resumed")


def test_scattered_structures_are_not_pruned():
    classes = torch.zeros(1, 32, 32, dtype=torch.uint8)
    classes[0, :8, :8], classes[0, 12:20, :8], classes[0, 25:27, 25:27] = 1, 2, 2
    with stored([Stack(classes.float(), 1, classes)]) as slices:
        assert solid_classes(slices, range(1, 3)) == [1]


def test_slices_are_not_held_in_memory():
    tracemalloc.start()
    with stored(Stack(torch.from_numpy(np.ones((16, 64, 64), np.float32)), 1) for _ in range(100)) as slices:
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(slices) == 100
    assert peak < 2_000_000  # the slices take 20 MB
