"""Model folders that users already have open in this release, and predict what they did."""

import shutil
from pathlib import Path

import fomo_shift
import gues
import irg_sfod
import nibabel
import noisy_unida
import numpy as np
import olva
import pandas as pd
import pytest
from da_core.storage.model_folder import StoredModel

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(("name", "method"), [("fomo-shift", fomo_shift), ("noisy-unida", noisy_unida)])
def test_a_classifier(name, method, tmp_path):
    method.predict(FIXTURES / name / "model", FIXTURES / name / "input.npy", tmp_path / "found.csv")
    found, expected = pd.read_csv(tmp_path / "found.csv"), pd.read_csv(FIXTURES / name / "expected.csv")
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def green_grader(images):
    return -(((images[..., 1] > 130).mean((1, 2))[:, None] * 150 - np.arange(5)) ** 2)


def test_a_stream(tmp_path):
    gues.predict(FIXTURES / "gues/model", FIXTURES / "gues/input.jpg", tmp_path / "found.csv", grader=green_grader)
    found, expected = pd.read_csv(tmp_path / "found.csv"), pd.read_csv(FIXTURES / "gues/expected.csv")
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


def test_a_segmenter(tmp_path):
    olva.predict(FIXTURES / "olva/model", FIXTURES / "olva/input.nii.gz", tmp_path / "found")
    found, expected = nibabel.load(tmp_path / "found/input.nii.gz"), nibabel.load(FIXTURES / "olva/expected.nii.gz")
    np.testing.assert_array_equal(found.affine, expected.affine)
    # Another processor may round a voxel on a boundary the other way.
    assert np.sum(found.get_fdata() != expected.get_fdata()) <= 3


def test_a_detector(tmp_path):
    irg_sfod.predict(FIXTURES / "irg-sfod/model", FIXTURES / "irg-sfod/input.jpg", tmp_path / "found.csv")
    found, expected = (pd.read_csv(f).head(5) for f in (tmp_path / "found.csv", FIXTURES / "irg-sfod/expected.csv"))
    pd.testing.assert_frame_equal(found, expected, rtol=0.005)


def test_replacing_one_leaves_none_of_its_findings(tmp_path):
    out = shutil.copytree(FIXTURES / "noisy-unida/model", tmp_path / "model")
    StoredModel("other", {}, {}).save(out)
    assert sorted(entry.name for entry in out.iterdir()) == ["model.json", "weights.safetensors"]
