"""Scans in memory. A volume is a nibabel image or the pair (voxels, affine); data is one volume or a list of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.data import Labelled
from da_core.data.arrays import ORIGIN, as_array, spilled
from nibabel.nifti1 import Nifti1Image
from nibabel.spatialimages import SpatialImage

from olva.io.layouts import MaskedScans, Scans


def unlabelled_arrays(given: Any) -> Scans:
    """The masks of a pair (scans, masks) are not read."""
    given = given[0] if _is_labelled(given) else given
    volumes = list(given) if isinstance(given, list | tuple) and not _has_affine(given) else [given]
    if not volumes:
        raise InputError(f"{ORIGIN}: holds no scans.")
    scans = spilled(volumes, ".nii", _write)
    return replace(scans, ids=[file.name for file in scans.items])


def labelled_arrays(given: Any) -> MaskedScans:
    sides = [unlabelled_arrays(side) for side in given] if _is_labelled(given) else []
    if len({len(side) for side in sides}) != 1:
        raise InputError(f"{ORIGIN}: give the pair (scans, masks), with one mask a scan.")
    return Labelled(sides[0], sides[1].items, (), np.arange(len(sides[0])))


def _has_affine(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and getattr(given[1], "shape", None) == (4, 4)


def _is_labelled(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and not _has_affine(given)


def _write(volume: Any, file: Path) -> None:
    if _has_affine(volume):
        volume = Nifti1Image(as_array(volume[0]).astype(np.float32), as_array(volume[1]))
    if not isinstance(volume, SpatialImage):
        raise InputError(f"{ORIGIN}: give each volume as a nibabel image, or as (voxels, affine) in millimetres.")
    Nifti1Image.from_image(volume).to_filename(file)
