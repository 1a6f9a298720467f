"""Scans that lie in several files. Each is the path of its first file, which da-core hashes and names in messages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self


class Bundle(Path):
    files: Sequence[Path] = ()

    @classmethod
    def of(cls, files: Sequence[Path]) -> Self:
        bundle = cls(files[0])
        bundle.files = files
        return bundle


class Channels(Bundle):
    """NIfTI files on one grid, as nnU-Net's `a_0000` and `a_0001`."""


class Series(Bundle):
    """The DICOM files of one volume, in order of position."""


def files_of(scan: Path) -> Sequence[Path]:
    return (isinstance(scan, Bundle) and scan.files) or [scan]


def channel_count(scan: Path) -> int:
    return len(scan.files) if isinstance(scan, Channels) else 1
