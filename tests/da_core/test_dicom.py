"""DICOM images, against values worked by hand from the standard's equations."""

import shutil

import numpy as np
import pytest
from da_core import InputError
from da_core.data import dicom
from da_core.data.images import open_image, upright_size
from da_core.data.samples import read_labelled, read_unlabelled
from PIL import Image
from pydicom import Dataset
from pydicom.uid import RLELossless, SecondaryCaptureImageStorage

RAMP = np.array([[0, 1000, 1100, 1200, 4000]], "u2")
CT = {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": [100.5, 0], "WindowWidth": [401, 2000]}


def saved(file, values=RAMP, kind="MONOCHROME2", bits=12, syntax=None, **tags):
    data = Dataset()
    data.SOPClassUID = SecondaryCaptureImageStorage
    data.set_pixel_data(values, kind, bits)
    data.update(tags)
    if syntax:
        data.compress(syntax)
    file.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(file, enforce_file_format=True)
    return file


def table():
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [3, 1099, 12])
    item.add_new("LUTData", "US", [0, 819, 4095])
    return [item]


@pytest.mark.parametrize(
    ("how", "levels"),
    [
        (CT, [0, 64, 128, 191, 255]),
        (CT | {"kind": "MONOCHROME1"}, [255, 191, 127, 64, 0]),
        (CT | {"syntax": RLELossless}, [0, 64, 128, 191, 255]),
        ({"WindowCenter": 1100, "WindowWidth": 400, "VOILUTFunction": "SIGMOID"}, [0, 69, 128, 186, 255]),
        ({"WindowCenter": 4000.5, "WindowWidth": 8001}, [0, 32, 35, 38, 128]),
        ({"VOILUTSequence": table()}, [0, 0, 51, 255, 255]),
        ({}, [0, 64, 70, 76, 255]),
        ({"values": np.array([[-30000, -6000, 30000]], "i2"), "bits": 16}, [0, 102, 255]),
        ({"values": np.array([[3, 50]], "u1"), "bits": 8}, [3, 50]),
    ],
)
def test_grey_is_shown_as_a_viewer_does(how, levels, tmp_path):
    image = open_image(file := saved(tmp_path / "a.dcm", **how))
    assert image.size == upright_size(file) == (len(levels), 1)
    np.testing.assert_allclose(np.asarray(image)[0], np.transpose([levels] * 3), atol=1)


@pytest.mark.parametrize("kind", ["RGB", "YBR_FULL"])
def test_colour(kind, tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(30, 220, (4, 6, 3), np.uint8))
    stored = np.asarray(image.convert("RGB" if kind == "RGB" else "YCbCr"))
    np.testing.assert_allclose(np.int16(open_image(saved(tmp_path / "a.dcm", stored, kind, 8))), image, atol=3)


def test_files_as_scanners_name_them_are_found(tmp_path):
    for name in ("ill/IM0001", "ill/1.2.840.7", "well/b.DCM", "well/c.dcm"):
        saved(tmp_path / name)
    open_image(tmp_path / "well/c.dcm").save(tmp_path / "well/c.png")
    shutil.copy(tmp_path / "ill/IM0001", tmp_path / "DICOMDIR")
    (tmp_path / "README").write_text("no image")
    assert read_labelled(tmp_path).inputs.ids == ["ill/1.2.840.7", "ill/IM0001", "well/b.DCM", "well/c.png"]
    (tmp_path / "labels.csv").write_text("file,label\nIM0001,x\n1.2.840.7,y\n")
    assert [open_image(file).size for file in read_labelled(tmp_path).inputs.items] == [(5, 1)] * 2
    assert read_unlabelled(tmp_path / "ill/IM0001").ids == ["IM0001"]


def test_refusals_name_the_cause(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="several frames"):
        open_image(saved(tmp_path / "film.dcm", np.stack([RAMP, RAMP])))
    with pytest.raises(InputError, match="over the limit"):
        upright_size(saved(tmp_path / "huge.dcm", Rows=20_000, Columns=20_000))
    (cut := saved(tmp_path / "cut.dcm")).write_bytes(cut.read_bytes()[:-4])
    with pytest.raises(InputError, match=r"cut\.dcm: cannot be read as a DICOM image"):
        open_image(cut)
    monkeypatch.setattr(dicom, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="extra `dicom`"):
        open_image(saved(tmp_path / "a.dcm"))
