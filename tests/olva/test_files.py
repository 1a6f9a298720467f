"""Files as people have them."""

import json

import nibabel
import numpy as np
import pytest
from da_core.data.splits import TESTING
from olva import InputError
from olva.io.layouts import read_labelled, read_unlabelled
from olva.io.nifti import Volume, labels_for
from olva.io.structures import find_regions, find_structures, nnunet_labels, to_classes, to_values, values_in

VOXELS = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
AFFINE = np.diag([1.0, 2, 3, 1])


def saved(path, voxels=VOXELS, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(voxels, affine).to_filename(path)
    return path


def structures_of(folder, wanted):
    (path,), labels = read_labelled(folder).labels, nnunet_labels(folder)
    return find_structures(values_in(Volume.open(path).labels(), path, labels), wanted, labels, folder)


def touched(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("scan", "mask", "others"),
    [
        ("images/a é.nii.gz", "labels/a é.nii", ["images/._a.nii.gz", "__MACOSX/images/b.nii"]),
        ("images/site/A.NII.GZ", "labels/site/A.NII.GZ", []),
        ("images/a_0000.nii", "labels/a_0000.nii", []),
        ("imagesTr/la_003_0000.nii.gz", "labelsTr/la_003.nii.gz", ["imagesTs/la_003_0000.nii.gz", "dataset.json"]),
        ("x/mr_train/mr_train_1001_image.nii.gz", "x/mr_train/mr_train_1001_label.nii.gz", ["x/mr_test/2.nii"]),
        ("imagesTr/c_0000_0000.nii", "labelsTr/c_0000.nii", []),
        ("case_0/imaging.nii.gz", "case_0/segmentation.nii.gz", []),
        ("p1/t2.nii", "p1/t2_segm.nii", []),
        ("image_ct_1003.nii.gz", "gth_ct_1003.nii.gz", []),
        ("images/a.nii", "images/a_mask.nii", []),
        ("images/a_img.nii", "masks/a_seg.nii", []),
        ("images/e\u0301.nii", "labels/\xe9.nii", []),
        ("p001/p001_frame01.nii.gz", "p001/p001_frame01_gt.nii.gz", ["p001/p001_4d.nii.gz"]),
    ],
)
def test_layouts(tmp_path, scan, mask, others):
    data = read_labelled(touched(tmp_path, scan, mask, *others))
    assert (data.inputs.items, data.labels) == ([tmp_path / scan], [tmp_path / mask])
    assert tmp_path / scan in (scans := read_unlabelled(tmp_path).items)
    assert tmp_path / mask not in scans


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["images/a.nii", "images/b.nii", "labels/a.nii"], "b.nii: has no mask"),
        (["a.nii"], "no scan has a mask"),
        (["labels/a.nii"], "all masks"),
        (["images/a.nii", "labels/a.nii", "labels/a.nii.gz"], "same scan"),
        (["imagesTr/a_0000.nii", "imagesTr/a_0002.nii", "labelsTr/a.nii"], "3 channels"),
        (["images/a_0000.nii", "images/a_0001.nii", "labels/a_0000.nii"], "a_0001.nii: has no mask"),
        (["p1/t2.nii", "p1/t2_seg.nii", "p2/t2.nii"], "t2.nii: has no mask"),
        ([f"{m}_train/{m}_train_1_{kind}.nii" for m in ("ct", "mr") for kind in ("image", "label")], "both"),
        (["series/1.dcm"], "no DICOM series"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read_labelled(touched(tmp_path, *names))


def test_nnunets_test_set_is_scored_and_never_trained_on(tmp_path):
    names = ("Tr/c_0000.nii", "Tr/c_0001.nii", "Ts/d.nii")
    touched(tmp_path, *(kind + name for kind in ("images", "labels") for name in names))
    assert read_labelled(tmp_path).inputs.ids == ["imagesTr/c_0000.nii", "imagesTr/c_0001.nii"]
    assert read_labelled(tmp_path, TESTING).labels == [tmp_path / "labelsTs/d.nii"]
    with pytest.raises(InputError, match="all masks"):
        read_unlabelled(tmp_path / "labelsTr")


@pytest.mark.parametrize("channel", ["", "_0000"])
def test_case_names_in_role_folders_are_free(tmp_path, channel):
    cases = ["p_v1.0_scan", "p_v1.0", "p_v1.0_img", "image_p", "p_gt", "gth_p", "seg", "p", "p_0000", "p_0001"]
    pairs = {tmp_path / f"imagesTr/{case}{channel}.nii": tmp_path / f"labelsTr/{case}.nii" for case in cases}
    data = read_labelled(touched(tmp_path, *pairs, *pairs.values()))
    assert dict(zip(data.inputs.items, data.labels, strict=True)) == pairs


@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("{}/images/a.nii", "{}/labels/a.nii"),
        ("images/{}/a.nii", "labels/{}/a.nii"),
        ("{}_images/a.nii", "{}_masks/a.nii"),
        ("mr_{}/p1/a.nii", "mr_{}/p1/a_gt.nii"),
    ],
)
def test_split_folders_are_kept_apart(tmp_path, scan, mask):
    touched(tmp_path, *(name.format(split) for name in (scan, mask) for split in ("Training", "val", "test")))
    assert read_labelled(tmp_path).labels == [tmp_path / mask.format("Training")]
    assert read_labelled(tmp_path, TESTING).labels == [tmp_path / mask.format("test")]


def test_files_that_are_left_out_are_counted(tmp_path, caplog):
    names = ("images/a.nii", "labels/a.nii", "labels/b.nii", "labels/c.nii", "images/d.nrrd", "test/e.nii")
    assert len(read_labelled(touched(tmp_path, *names))) == 1
    assert all(count in caplog.text for count in ("2 masks without a scan", "1 file such as d.nrrd", "1 scan of a"))


@pytest.mark.parametrize(("qform", "sform"), [(1, [1, 1, 1, 1]), (1, [0, 0, 0, 1]), (0, [-1, 1, 1, 1])])
def test_an_sform_without_a_scale_does_not_hide_the_spacing(tmp_path, qform, sform):
    image, affine = nibabel.Nifti1Image(VOXELS, None), np.diag([-1.5, 1.5, 10, 1])
    image.header.set_qform(affine, qform)
    image.header.set_sform(np.diag(sform), 1)
    image.to_filename(tmp_path / "a.nii")
    np.testing.assert_allclose(Volume.open(tmp_path / "a.nii").affine, affine, atol=1e-6)


def test_an_sform_with_a_scale_is_believed(tmp_path):
    image = nibabel.Nifti1Image(VOXELS, None)
    image.header.set_qform(np.diag([5, 5, 5, 1]), 1)
    image.header.set_sform(AFFINE, 2)
    image.to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(Volume.open(tmp_path / "a.nii").affine, AFFINE)


def test_a_folder_of_predictions_is_not_the_truth(tmp_path):
    with pytest.raises(InputError, match="predictions, not true masks"):
        read_labelled(touched(tmp_path, "images/a.nii", "masks/a.nii", "masks/plausibility.csv"))
    assert read_labelled(touched(tmp_path, "labels/a.nii")).labels == [tmp_path / "labels/a.nii"]


def test_a_copied_prediction_is_not_the_truth_until_it_is_corrected(tmp_path):
    scan = Volume.open(saved(tmp_path / "a.nii"))
    scan.mask_image(VOXELS % 3).to_filename(tmp_path / "mask.nii")
    with pytest.raises(InputError, match="prediction, unchanged"):
        labels_for(scan, tmp_path / "mask.nii")
    nibabel.Nifti1Image(VOXELS % 2, AFFINE, nibabel.load(tmp_path / "mask.nii").header).to_filename(tmp_path / "b.nii")
    np.testing.assert_array_equal(labels_for(scan, tmp_path / "b.nii"), VOXELS % 2)


def test_a_description_saved_on_windows_is_read(tmp_path):
    labels = {"background": 0, "côté": [1, 2], "core": 2}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}, ensure_ascii=False), "cp1252")
    assert find_regions(nnunet_labels(tmp_path)) == {"côté": [1, 2], "core": [2]}


def test_earlier_predictions_among_the_scans_are_not_scans(tmp_path):
    assert read_unlabelled(touched(tmp_path, "a.nii", "out/a.nii", "out/plausibility.csv")).ids == ["a.nii"]


def test_a_fourth_axis_scaling_and_metres_read_as_the_clean_file(tmp_path):
    image = nibabel.Nifti1Image(2 * VOXELS[..., None] + 10, np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_slope_inter(0.5, -5)
    image.header.set_xyzt_units("meter")
    image.header["descrip"] = "a patient's name"
    image.to_filename(tmp_path / "a.nii")
    scan = Volume.open(tmp_path / "a.nii")
    np.testing.assert_array_equal(scan.intensities(), VOXELS)
    np.testing.assert_allclose(scan.affine, AFFINE, 1e-6)
    scan.mask_image(VOXELS).to_filename(tmp_path / "mask.nii")
    mask = nibabel.load(tmp_path / "mask.nii")
    np.testing.assert_array_equal(mask.dataobj, VOXELS[..., None])
    np.testing.assert_array_equal(mask.affine, scan.image.affine)
    assert b"patient" not in (tmp_path / "mask.nii").read_bytes()


def test_a_float_mask_in_another_axis_order_matches_its_scan(tmp_path):
    mask = nibabel.Nifti1Image(VOXELS + np.float32(1e-4), AFFINE).as_reoriented(np.array([[2, -1], [0, 1], [1, -1]]))
    mask.to_filename(tmp_path / "mask.nii")
    np.testing.assert_array_equal(labels_for(Volume.open(saved(tmp_path / "a.nii")), tmp_path / "mask.nii"), VOXELS)


@pytest.mark.parametrize(
    ("voxels", "affine", "message"),
    [
        (VOXELS[1:], AFFINE, "does not match"),
        (VOXELS, np.eye(4), "elsewhere"),
        (VOXELS / 2, AFFINE, "whole numbers"),
        (np.stack([VOXELS, VOXELS], -1), AFFINE, "series"),
        (VOXELS.astype(np.complex64), AFFINE, "real number"),
    ],
)
def test_a_wrong_mask_is_named(tmp_path, voxels, affine, message):
    with pytest.raises(InputError, match=f"mask.nii.*{message}"):
        labels_for(Volume.open(saved(tmp_path / "a.nii")), saved(tmp_path / "mask.nii", voxels, affine))


def test_damaged_blank_and_huge_scans_are_named(tmp_path):
    cut = saved(tmp_path / "cut.nii")
    cut.write_bytes(cut.read_bytes()[:-20])
    huge = nibabel.Nifti1Header()
    huge.set_data_shape((4000, 4000, 4000))
    (tmp_path / "huge.nii").write_bytes(huge.binaryblock + bytes(4))
    saved(tmp_path / "blank.nii", np.full((3, 3, 3), np.nan))
    for name, message in (("cut", "cannot be read"), ("huge", "Crop"), ("blank", "same value")):
        with pytest.raises(InputError, match=f"{name}.nii.*{message}"):
            Volume.open(tmp_path / f"{name}.nii").intensities()


def test_structures_can_be_chosen_and_merged(tmp_path):
    mask = np.array([[[0, 205, 420, 421, 850, -3]]], np.int16)
    saved(tmp_path / "images/a.nii"), saved(tmp_path / "labels/a.nii", mask)
    every, chosen = structures_of(tmp_path, {}), structures_of(tmp_path, {"atrium": [420, 421], "wall": [205]})
    np.testing.assert_array_equal(to_values(to_classes(mask, every), every), mask)
    assert to_values(to_classes(mask, chosen), chosen).ravel().tolist() == [0, 205, 420, 420, 0, 0]
    with pytest.raises(InputError, match="aorta"):
        structures_of(tmp_path, {"aorta": [820]})


@pytest.mark.parametrize(
    "labels", [{"background": 0, "liver": 1, "both": [1, 2]}, {"0": "background", "1": "liver"}, {"liver": "1"}]
)
def test_structures_take_nnunets_names(tmp_path, labels):
    saved(tmp_path / "imagesTr/a_0000.nii"), saved(tmp_path / "labelsTr/a.nii", VOXELS % 3)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels}))
    assert structures_of(tmp_path, {}) == {"liver": [1], "2": [2]}


def test_nnunets_ignore_label_is_not_learnt_as_a_structure(tmp_path):
    saved(tmp_path / "imagesTr/a_0000.nii"), saved(tmp_path / "labelsTr/a.nii", VOXELS % 3)
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "liver": 1, "ignore": 2}}))
    with pytest.raises(InputError, match="ignore label, 2"):
        structures_of(tmp_path, {})


def test_a_mask_under_any_name_is_not_taken_for_a_scan(tmp_path):
    with pytest.raises(InputError, match=r"liver\.nii: .* it is a mask"):
        Volume.open(saved(tmp_path / "liver.nii", VOXELS // 50 * 205)).intensities()
    stripped = np.pad(VOXELS, [(100, 100), (9, 9), (9, 9)])
    np.testing.assert_array_equal(Volume.open(saved(tmp_path / "brain.nii", stripped)).intensities(), stripped)
