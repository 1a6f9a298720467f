"""DICOM series as volumes, through SimpleITK."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.console import note_left_out
from da_core.data import Array
from da_core.errors import reading
from nibabel.affines import from_matvec
from nibabel.nifti1 import Nifti1Image

from olva.io.bundles import Series

_TYPE, _MODALITY, _SERIES, _NUMBER, _POSITION = "0008|0008", "0008|0060", "0020|000e", "0020|0011", "0020|0032"
_LPS_TO_RAS = np.diag([-1, -1, 1, 1])


def find_series(root: Path, files: Iterable[Path]) -> dict[Path, Series]:
    """Each volume, under its folder's name; or, where a folder holds several, under its series number in there."""
    folders, others = defaultdict[Path, dict[str, list[Header]]](dict), 0
    for file in files:
        if (header := Header.of(file)) and header.is_scan:
            folders[file.parent].setdefault(header.tags.get(_SERIES, ""), []).append(header)
        else:
            others += 1
    note_left_out(root, others, "of DICOM without a slice of a scan, such as localisers and reports", "file")
    found: dict[Path, Series] = {}
    for folder, series in folders.items():
        numbers = [headers[0].tags.get(_NUMBER, "") for headers in series.values()]
        telling = len(set(numbers)) == len(numbers) and all(map(str.isdecimal, numbers))
        for rank, (number, headers) in enumerate(zip(numbers, series.values(), strict=True), 1):
            name = folder / f"series{number if telling else rank}" if len(series) > 1 else folder
            found[name] = Series.of([header.file for header in sorted(headers, key=lambda header: header.height)])
    return found


def open_series(series: Series) -> Nifti1Image:
    """The affine follows the slices' own positions, so it holds under gantry tilt. Voxels are read on request."""
    first, *others = headers = [header for file in series.files if (header := Header.of(file))]
    steps, shape = first.steps.copy(), first.shape
    if others:
        if any(
            header.shape != (*shape[:2], 1) or not np.allclose(header.steps[:, :2], steps[:, :2], atol=1e-3)
            for header in headers
        ):
            raise InputError(f"{series}: its series mixes sizes or directions of slices. Give one volume a folder.")
        moves = np.diff([header.origin for header in headers], axis=0)
        steps[:, 2], shape = moves.mean(0), (*shape[:2], len(headers))
        if np.linalg.norm(moves, axis=1).min() < 1e-3:
            raise InputError(f"{series}: its series has several images at one place. Keep one phase, echo or copy.")
        if np.abs(moves - steps[:, 2]).max() > 0.2 * np.linalg.norm(steps[:, 2]):
            raise InputError(f"{series}: its series' slices are unevenly spaced. Look for missing files.")
    image = Nifti1Image(_Voxels(series.files, shape), _LPS_TO_RAS @ from_matvec(steps, first.origin))
    image.header.set_xyzt_units("mm")
    return image


@dataclass(frozen=True)
class Header:
    """`steps` has one column an axis, in LPS millimetres."""

    file: Path
    tags: dict[str, str]
    shape: tuple[int, ...]
    origin: Array
    steps: Array
    grey: bool

    @classmethod
    def of(cls, file: Path) -> "Header | None":
        """None for a file without pixels."""
        reader = _itk(file).ImageFileReader()
        reader.SetImageIO("GDCMImageIO")
        reader.SetFileName(str(file))
        try:
            reader.ReadImageInformation()
        except RuntimeError:
            return None
        keys = filter(reader.HasMetaDataKey, (_TYPE, _MODALITY, _SERIES, _NUMBER, _POSITION))
        tags = {key: reader.GetMetaData(key).strip() for key in keys}
        steps = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
        return cls(
            file, tags, reader.GetSize(), np.array(reader.GetOrigin()), steps, reader.GetNumberOfComponents() == 1
        )

    @property
    def is_scan(self) -> bool:
        placed = _POSITION in self.tags or self.shape[2] > 1
        derived = self.tags.get(_MODALITY) in ("SEG", "RTDOSE") or "LOCALIZER" in self.tags.get(_TYPE, "")
        return placed and self.grey and not derived

    @property
    def height(self) -> float:
        return float(self.origin @ np.cross(*self.steps.T[:2]))


@dataclass(frozen=True)
class _Voxels:
    """What nibabel needs of an array that is still on disk."""

    files: Sequence[Path]
    shape: tuple[int, ...]
    dtype = np.dtype(np.float32)
    ndim = 3

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        voxels, itk = np.empty(self.shape, dtype or self.dtype, order="F"), _itk(self.files[0])
        for file, part in zip(self.files, np.split(voxels, len(self.files), axis=2), strict=True):
            with reading(file, "DICOM"):
                part[:] = itk.GetArrayFromImage(itk.ReadImage(str(file), imageIO="GDCMImageIO")).T
        return voxels


def _itk(file: Path) -> Any:
    if not find_spec("SimpleITK"):
        raise InputError(f"{file}: is DICOM, which needs an extra. Install olva[dicom], or convert it with dcm2niix.")
    import SimpleITK

    return SimpleITK
