"""Reading scans and masks as NIfTI images, and writing masks in a scan's own geometry."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.errors import reading
from nibabel.nifti1 import Nifti1Image

from olva.io.bundles import Channels, Series
from olva.io.dicom import open_series

SUFFIXES = (".nii", ".nii.gz")
MOST_VOXELS = 2**30
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_PREDICTED = b"olva prediction "


@dataclass(frozen=True)
class Volume:
    """A file's header; voxels are read on request. `affine` takes indices to RAS+ millimetres."""

    path: Path
    image: Nifti1Image
    shape: tuple[int, ...]
    affine: Array

    @classmethod
    def open(cls, path: Path) -> "Volume":
        with reading(path, "NIfTI"):
            image = open_series(path) if isinstance(path, Series) else nibabel.load(path, mmap=False)
            if not isinstance(image, Nifti1Image) or image.get_data_dtype().kind not in "uif":
                raise InputError(f"{path}: does not hold one real number a voxel. Save it as a greyscale volume.")
            affine = _affine(image)
            affine[:3] *= _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1)
        size = " × ".join(map(str, image.shape))
        if math.prod(image.shape[3:]) != 1:
            raise InputError(f"{path}: is {size}, a series of volumes. Save the one to segment as a file of its own.")
        if not 0 < math.prod(image.shape) <= MOST_VOXELS:
            raise InputError(f"{path}: is {size}; a volume may have 1 to {MOST_VOXELS:,} voxels. Crop or resample it.")
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise InputError(f"{path}: its affine gives no usable voxel size. Convert the scan again.")
        return cls(path, image, (*image.shape, 1, 1)[:3], affine)

    @property
    def spacing(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def intensities(self) -> Array:
        """As float32, with the header's scaling applied. Voxels without a value get the lowest one."""
        with reading(self.path, "NIfTI"):
            voxels = self.image.get_fdata(caching="unchanged", dtype=np.float32).reshape(self.shape)
        if not (finite := np.isfinite(voxels)).all():
            voxels[~finite] = voxels[finite].min() if finite.any() else 0
        if voxels.min() == voxels.max():
            raise InputError(f"{self.path}: every voxel has the same value. Remove the file, or convert it again.")
        if _is_mask(voxels):
            raise InputError(
                f"{self.path}: holds a few whole numbers on zeros, so it is a mask, not a scan. "
                "Put it in labels/, or end its name in _mask."
            )
        return voxels

    def channels(self) -> Iterator[Array]:
        """The intensities of each channel, in the first one's axis order."""
        yield self.intensities()
        for path in self.path.files[1:] if isinstance(self.path, Channels) else ():
            turn = _turn_onto(self, other := Volume.open(path))
            yield nibabel.orientations.apply_orientation(other.intensities(), turn)

    def labels(self, predicted: bool = False) -> Array:
        """As whole numbers, whatever type the file stores them in. Only if `predicted` may it be a model's mask."""
        with reading(self.path, "NIfTI"):
            voxels = np.asarray(self.image.dataobj).reshape(self.shape)
        description = self.image.header["descrip"].item()
        if not predicted and description.startswith(_PREDICTED) and description == _signature(voxels):
            raise InputError(
                f"{self.path}: is a model's prediction, unchanged, not a true mask. "
                "If you have checked that it is right, clear `descrip` in its header."
            )
        if voxels.dtype.kind != "f":
            return voxels
        whole = np.rint(np.nan_to_num(voxels, copy=False))
        if np.abs(whole - voxels).max() > 0.05 or np.abs(whole).max() >= 2**31:
            raise InputError(f"{self.path}: a mask must hold whole numbers. Resample masks by nearest neighbour.")
        return whole.astype(np.int32)

    def mask_image(self, mask: Array) -> Nifti1Image:
        """Only geometry is copied from the header: its free text can name the patient."""
        header = self.image.header_class()
        for field in _GEOMETRY:
            header[field] = self.image.header[field]
        header.set_intent("label")
        header["descrip"] = _signature(mask)
        return type(self.image)(mask.reshape(self.image.shape), self.image.affine, header, dtype=mask.dtype)


def sample_of(voxels: Array) -> Array:
    """A view of about 64 voxels along each axis."""
    return voxels[tuple(slice(None, None, max(length // 64, 1)) for length in voxels.shape)]


def _affine(image: Nifti1Image) -> Array:
    """The sform, unless it has no scale while the header has a spacing, as in ACDC: then the qform, or pixdim."""
    affine, spacing = np.array(image.affine, dtype=float), image.header["pixdim"][1:4]
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    if not steps.any() or (np.allclose(steps, 1, atol=1e-3) and not np.allclose(spacing, 1, atol=1e-3)):
        return image.header.get_qform() if image.header["qform_code"] else affine * [*spacing, 1]
    return affine


def _signature(mask: Array) -> bytes:
    """Marks a prediction wherever it is copied, until someone corrects a voxel."""
    return b"%s%08x" % (_PREDICTED, zlib.crc32(np.asfortranarray(mask).T))


def _is_mask(voxels: Array) -> bool:
    for part in (sample_of(voxels), voxels):  # the sample clears nearly every scan
        if 2 * np.count_nonzero(part) > part.size or len(values := np.unique(part[part != 0])) > 32:
            return False
    return bool((values == np.rint(values)).all() and values.min() > 0)


_GEOMETRY = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def labels_for(scan: Volume, path: Path, predicted: bool = False) -> Array:
    """The mask at `path` in the scan's axis order."""
    turn = _turn_onto(scan, mask := Volume.open(path))
    return nibabel.orientations.apply_orientation(mask.labels(predicted), turn)


def _turn_onto(scan: Volume, mask: Volume) -> Array:
    """A mask or further channel may be stored in another axis order than its scan, but must cover the same voxels."""
    turn = nibabel.orientations.io_orientation(np.linalg.inv(scan.affine) @ mask.affine)
    affine = mask.affine @ nibabel.orientations.inv_ornt_aff(turn, mask.shape)
    shape = tuple(mask.shape[axis] for axis in np.argsort(turn[:, 0]))
    drift = np.abs(np.linalg.inv(scan.affine) @ affine - np.eye(4)) @ (*scan.shape, 1)
    if shape != scan.shape or drift.max() > 0.5:
        fault = f"is {mask.shape}, not {scan.shape}" if shape != scan.shape else "lies elsewhere in space"
        raise InputError(
            f"{mask.path}: does not match its scan {scan.path.name}: it {fault}. Resample it onto the scan."
        )
    return turn
