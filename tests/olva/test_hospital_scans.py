"""DICOM series, several channels, and scans that are longer than the source's, on synthetic phantoms."""

import locale
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import olva
import pytest
import SimpleITK
from olva import InputError, Options
from olva.io.layouts import read_labelled, read_unlabelled
from olva.io.nifti import Volume
from olva.synthetic import MODALITIES, phantom
from scipy.spatial.transform import Rotation

BRIEF = {"steps": 2, "batch": 2}
TINY = {"slicing": {"size": 64}, "source": BRIEF, "adaptation": BRIEF}
VOXELS = np.arange(-60, 60, dtype=np.int16).reshape(4, 5, 6)


def write_series(folder, voxels, affine, number=1, **extra):
    """One file a slice, with no suffix and in shuffled order. The tags are written out from DICOM's definitions."""
    folder.mkdir(parents=True, exist_ok=True)
    lps, writer = np.diag([-1, -1, 1, 1]) @ affine, SimpleITK.ImageFileWriter()
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    writer.SetImageIO("GDCMImageIO")
    writer.KeepOriginalImageUIDOn()
    for name, index in enumerate(np.random.default_rng(0).permutation(voxels.shape[2])):
        image = SimpleITK.GetImageFromArray(voxels[..., index].T)
        image.SetSpacing(spacing.tolist())
        tags = {
            "0008|0060": "MR",
            "0010|0010": "Patient^Name",
            "0020|000e": f"1.2.3.{number}",
            "0020|0011": str(number),
            "0020|0032": "\\".join(f"{x:.4f}" for x in (lps @ [0, 0, index, 1])[:3]),
            "0020|0037": "\\".join(f"{x:.6f}" for x in (lps[:3, :2] / spacing).T.ravel()),
        }
        for key, value in (tags | extra).items():
            image.SetMetaData(key, value)
        writer.SetFileName(str(folder / f"IM{number}{name:03}"))
        writer.Execute(image)
    locale.setlocale(locale.LC_CTYPE, "")  # the writer leaves it at C, in which later tests could read only ASCII
    return folder


@pytest.mark.parametrize("tilt", [0, 0.7])
def test_each_voxel_of_a_series_lies_where_its_tags_say(tmp_path, tilt):
    turn = Rotation.from_rotvec([0.3, 0.2, 0.1]).as_matrix()
    affine = nibabel.affines.from_matvec(turn @ [[0.7, 0, 0], [0, 1.1, tilt], [0, 0, 3]], [10, -20, 30])
    scans = read_unlabelled(write_series(tmp_path / "p1", VOXELS, affine))
    scan = Volume.open(scans.items[0])
    assert scans.ids == ["p1.nii.gz"]
    np.testing.assert_allclose(scan.affine, affine, atol=1e-3)
    np.testing.assert_array_equal(scan.intensities(), VOXELS)


def test_a_series_gets_the_mask_of_its_nifti_file_and_is_scored_and_picked(world, trained, tmp_path):
    scan = nibabel.load(world / "test/images/phantom000.nii.gz")
    write_series(tmp_path / "scans/images/p1", np.asarray(scan.dataobj), scan.affine)
    write_series(tmp_path / "scans/images/p1", VOXELS, scan.affine, 2, **{"0008|0008": r"ORIGINAL\PRIMARY\LOCALIZER"})
    olva.predict(trained, tmp_path / "scans", tmp_path / "masks")
    mask = nibabel.load(tmp_path / "masks/p1.nii.gz")
    np.testing.assert_array_equal(mask.dataobj, olva.predict(trained, scan)[0].image.dataobj)
    np.testing.assert_allclose(mask.affine, scan.affine, atol=1e-3)
    olva.pick(trained, tmp_path / "scans", tmp_path / "sheet")
    shutil.copy(world / "test/labels/phantom000.nii.gz", tmp_path / "sheet/labels/p1.nii.gz")
    assert olva.verify(trained, tmp_path / "scans", labels=tmp_path / "sheet").score[0] > 80


def test_series_in_one_folder_are_named_by_their_numbers(tmp_path):
    for number in (3, 7):
        write_series(tmp_path / "p1", VOXELS, np.eye(4), number)
    assert read_unlabelled(tmp_path).ids == ["p1/series3.nii.gz", "p1/series7.nii.gz"]


@pytest.mark.parametrize(
    ("fault", "message"), [("missing", "missing files"), ("copy", "one place"), ("cut", "IM1|missing")]
)
def test_a_faulty_series_is_refused(tmp_path, fault, message):
    files = read_unlabelled(write_series(tmp_path, VOXELS, np.eye(4))).items[0].files
    {
        "missing": files[2].unlink,
        "copy": lambda: shutil.copy(files[2], tmp_path / "again"),
        "cut": lambda: files[2].write_bytes(files[2].read_bytes()[:300]),
    }[fault]()
    with pytest.raises(InputError, match=message):
        Volume.open(read_unlabelled(tmp_path).items[0]).intensities()


def write_channels(folder, count, seed):
    """The first channel is noise, so all that a model gets right comes from the second."""
    for kind in ("imagesTr", "labelsTr"):
        (folder / kind).mkdir(parents=True)
    for case in range(count):
        voxels, mask, affine = phantom(MODALITIES["mr"], (seed, case))
        noise = np.random.default_rng(case).normal(size=mask.shape).astype(np.float32)
        nibabel.Nifti1Image(noise, affine).to_filename(folder / f"imagesTr/c{case}_0000.nii.gz")
        flipped = nibabel.Nifti1Image(voxels, affine).as_reoriented(np.array([[0, (-1) ** seed], [1, 1], [2, 1]]))
        flipped.to_filename(folder / f"imagesTr/c{case}_0001.nii.gz")
        nibabel.Nifti1Image(mask, affine).to_filename(folder / f"labelsTr/c{case}.nii.gz")
    return folder


def test_every_channel_of_a_case_is_used(world, tmp_path):
    source, target = write_channels(tmp_path / "source", 3, 0), write_channels(tmp_path / "target", 2, 1)
    settings = TINY | {"source": {"steps": 100}, "augmentation": {"contrast": 0}}
    olva.adapt(source, target, model := tmp_path / "model", options=Options(settings=settings))
    assert olva.evaluate(model, target).headline > 70
    olva.predict(model, target / "imagesTr", tmp_path / "masks")
    assert sorted(file.name for file in (tmp_path / "masks").glob("*.gz")) == ["c0.nii.gz", "c1.nii.gz"]
    assert len(olva.predict(model, target / "imagesTr/c0_0000.nii.gz")) == 1
    olva.pick(model, target, tmp_path / "sheet", count=1)
    assert len(read_unlabelled(tmp_path / "sheet", 2)) == 1
    (target / "imagesTr/c1_0001.nii.gz").unlink()
    for wrong in (target, world / "test", nibabel.load(target / "imagesTr/c0_0001.nii.gz")):
        with pytest.raises(InputError, match="channel"):
            olva.predict(model, wrong)


def test_numbered_cases_are_not_channels_to_a_model_of_one(world, trained, tmp_path):
    for number, file in enumerate((world / "test/images").iterdir()):
        shutil.copy(file, tmp_path / f"case_{number:04}.nii.gz")
    assert len(olva.predict(trained, tmp_path)) == 2


def test_a_source_with_a_missing_channel_is_refused(tmp_path):
    (write_channels(tmp_path, 2, 0) / "imagesTr/c1_0001.nii.gz").unlink()
    with pytest.raises(InputError, match=r"c1_0000.*2 channels"):
        read_labelled(tmp_path)


def test_only_the_sources_part_of_a_long_scan_is_segmented(trained, caplog):
    caplog.set_level("INFO", "da_core")
    voxels, truth, affine = phantom(MODALITIES["mr"], 99)
    # Elsewhere lie look-alikes: other phantoms with their hearts cut up and scattered.
    others = [np.roll(phantom(MODALITIES["mr"], seed)[0].swapaxes(0, 1), (30, 28), (0, 1)) for seed in range(3)]
    plain = np.random.default_rng(0).normal(300, 25, (64, 64, 4))
    body = np.concatenate([others[0], others[1], plain, voxels, plain, others[2]], 2)
    model = olva.load(trained)
    blind = replace(model, solid=[])  # which neither locates nor prunes
    mask, everywhere = (np.asarray(olva.predict(one, (body, affine))[0].image.dataobj) for one in (model, blind))
    assert np.count_nonzero(everywhere[..., :12]) > 100
    assert not mask[..., :12].any()
    assert not mask[..., 36:].any()
    assert "that look like the source's part of the body" in caplog.text
    assert np.mean((mask[..., 20:28] == truth)[truth > 0]) > 0.8


def test_a_structure_that_runs_on_is_followed_to_its_end(trained):
    voxels, _, affine = phantom(MODALITIES["mr"], 99)
    mask = olva.predict(trained, (np.repeat(voxels[..., 5:6], 40, 2), affine))[0].image.dataobj
    assert mask.any((0, 1)).all()
