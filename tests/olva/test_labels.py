"""A few target masks: pick, verify, other tools' masks, learning, drift and export, on synthetic phantoms."""

import json
import shutil

import nibabel
import numpy as np
import olva
import onnxruntime
import pytest
from olva import InputError, Options
from olva.commands import workflow
from olva.synthetic import MODALITIES, write_scans
from scipy import ndimage


def outline(sheet, target, count=None):
    for scan in sorted((sheet / "images").iterdir())[:count]:
        shutil.copy(target / "labels" / scan.name, sheet / "labels")
    return sheet


def write_rival(folder, target, change):
    """As nnU-Net writes masks: in one folder, without the channel number, beside files of its own."""
    folder.mkdir()
    (folder / "plans.json").write_text("{}")
    for file in (target / "labels").iterdir():
        mask = nibabel.load(file)
        nibabel.Nifti1Image(change(np.asarray(mask.dataobj)), mask.affine).to_filename(folder / file.name)
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("site"), 6, MODALITIES["mr"], 7)


def test_a_partly_finished_sheet_verifies_against_another_tools_masks(trained, site, tmp_path, caplog):
    (scans := tmp_path / "scans").mkdir()
    for file in (site / "images").iterdir():
        shutil.copy(file, scans / file.name.replace(".nii", "_0000.nii"))
    rival = write_rival(tmp_path / "nnunet", site, lambda mask: ndimage.shift(mask, (4, 0, 0), order=0))
    common = [str(trained), str(scans), "--against", str(rival)]
    sheet = tmp_path / "sheet"
    assert workflow.main(["pick", *common, "--out", str(sheet)]) == 0
    names = [file.name.replace("_0000", "") for file in sorted((sheet / "images").iterdir())]
    assert len(names) == 5
    for name in names[:4]:
        shutil.copy(site / "labels" / name, sheet / "labels")
    assert workflow.main(["verify", *common, "--labels", str(sheet), "--out", str(tmp_path / "kept")]) == 0
    found = json.loads((tmp_path / "kept/report.json").read_text())["verification"]
    assert found["labels"] == 4
    assert found["gain_low"] > 0
    assert "1 scan with no mask" in caplog.text
    assert len(olva.predict(tmp_path / "kept", scans)) == 6


def test_the_gain_over_true_masks_is_the_models_shortfall(trained, site, tmp_path):
    found = olva.verify(trained, site, labels=site, against=write_rival(tmp_path / "true", site, lambda mask: mask))
    assert found.decision == "worse"
    assert found.gain == pytest.approx(olva.evaluate(trained, site).headline - 100)


def test_olvas_own_masks_are_a_rival_but_not_labels(trained, world, tmp_path):
    olva.predict(trained, world / "test", tmp_path / "masks")
    assert olva.verify(trained, world / "test", labels=world / "test", against=tmp_path / "masks").gain == 0
    olva.pick(trained, world / "test", tmp_path / "sheet")
    shutil.copy(tmp_path / "masks/phantom000.nii.gz", tmp_path / "sheet/labels")
    with pytest.raises(InputError, match="prediction, unchanged"):
        olva.verify(trained, world / "test", labels=tmp_path / "sheet")


def test_a_rival_in_another_numbering_or_with_gaps_is_refused(trained, site, tmp_path):
    swapped = write_rival(tmp_path / "rival", site, lambda mask: np.where(mask >= 500, 1100 - mask, mask))
    with pytest.raises(InputError, match="marks as 600 what the model marks as 500"):
        olva.pick(trained, site, against=swapped)
    (swapped / "phantom003.nii.gz").unlink()
    with pytest.raises(InputError, match="no mask for phantom003"):
        olva.pick(trained, site, against=swapped)


def test_one_mask_teaches_the_other_scans_and_cannot_verify(world, trained, tmp_path):
    source, target = world / "source", world / "target"
    picked = olva.pick(trained, target, tmp_path / "sheet", count=1, purpose="learn")
    options = Options(
        settings={
            "slicing": {"size": 64},
            "adaptation": {"steps": 1, "rounds": 1},
            "learning": {"steps": 60, "rounds": 1},
        }
    )
    sheet = outline(tmp_path / "sheet", target)
    report = olva.adapt(source, target, tmp_path / "taught", model=trained, labels=sheet, options=options)
    assert report.chosen == "learning from labels"
    found = olva.verify(tmp_path / "taught", target, labels=target)
    assert found.labels == 3 - len(picked)
    assert found.gain > 3
    with pytest.raises(InputError, match="cannot verify"):
        olva.verify(tmp_path / "taught", target, labels=sheet)


def test_predict_warns_of_another_modality_but_not_of_its_own(world, site, tmp_path, caplog):
    model = olva.train(site, options=Options(settings={"slicing": {"size": 64}, "source": {"steps": 1}}))
    olva.predict(model, world / "test")
    assert "unlike" not in caplog.text
    olva.predict(model, write_scans(tmp_path, 6, MODALITIES["ct"], 8))
    assert "6 of 6 samples are unlike" in caplog.text


def test_the_exported_file_and_its_metadata_give_predicts_mask(world, trained, tmp_path):
    """The scan is prepared here from the manual's words alone. Its voxels are the model's pixels."""
    olva.export(trained, tmp_path / "model.onnx", check=world / "test")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    told = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert (told["frame"], told["window_mm"], told["gap_mm"]) == ([[0, 0, 1], [0, -1, 0], [-1, 0, 0]], 160, 10)
    scan = nibabel.load(world / "test/images/phantom000.nii.gz")
    voxels = scan.get_fdata(dtype=np.float32).T[:, ::-1, ::-1]
    voxels = voxels.clip(*np.percentile(voxels, told["percentiles"]))
    padded = np.pad((voxels - voxels.mean()) / voxels.std(), [(1, 1), (0, 0), (0, 0)], "edge").astype(np.float32)
    (probabilities,) = session.run(None, {"slices": np.stack([padded[:-2], padded[1:-1], padded[2:]], 1)})
    mask = np.take(told["values"], probabilities.argmax(1))[:, ::-1, ::-1].T
    assert np.mean(mask == olva.predict(trained, scan)[0].image.dataobj) > 0.998


def test_scans_on_which_the_models_differ_widen_the_interval_without_labels(world, trained, tmp_path):
    site = world / "source"
    olva.predict(trained, site / "images", rival := tmp_path / "rival")
    for kind in ("images", "labels"):
        (tmp_path / "sheet" / kind).mkdir(parents=True)
        for file in sorted((site / kind).iterdir())[:4]:
            shutil.copy(file, tmp_path / "sheet" / kind)
    last = nibabel.load(file := rival / "phantom004.nii.gz")
    nibabel.Nifti1Image(np.zeros(last.shape, "i2"), last.affine).to_filename(file)
    found = olva.verify(trained, site / "images", labels=tmp_path / "sheet", against=rival)
    # The four labelled scans show no difference, and the fifth differs by 100.
    assert (found.gain, found.gain_high) == pytest.approx((0, 1.96 * (100**2 / 5 / 3 / 4) ** 0.5))
