"""The user's local encoder or ONNX grader, which travels in a model folder so that the folder can be moved.

A model's details refer to one by a mapping with its path as `name`, and its `digest`.
"""

import filecmp
import glob
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from da_core.data.folders import relocated
from da_core.storage.cache import file_digest, fingerprint

CARRIED = "carried"


def digest_of(path: Path) -> str:
    """Of a file, or of a network's folder."""
    if path.is_file():
        return file_digest(path)
    return fingerprint([file for file in (path / "config.json", path / "model.safetensors") if file.exists()])


def carry(details: Mapping[str, Any], folder: Path, old: Path) -> None:
    """Copy into `folder` what the details refer to. `old` is the folder that it will replace."""
    for reference in _references(details):
        if _holds(path := Path(reference["name"]), reference):
            place = _place(reference) if path.is_dir() else _place(reference).parent
            (folder / place).mkdir(parents=True, exist_ok=True)
            for file in _files(path):
                _copy(file, folder / place / file.name, old / place / file.name)


def whereabouts(reference: Mapping[str, Any], folder: Path) -> Path:
    """The original while it is unchanged, or else the copy in `folder`, or in the one whose source model that is."""
    original = relocated(Path(reference["name"]), folder)  # format 1 carried nothing
    copies = (home / _place(reference) for home in (folder.resolve(), folder.resolve().parent))
    return next((path for path in (original, *copies) if _holds(path, reference)), original)


def _references(details: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if details.get("digest") and Path(details.get("name", "")).is_absolute():
        yield details
    for value in details.values():
        yield from _references(value) if isinstance(value, Mapping) else ()


def _place(reference: Mapping[str, Any]) -> Path:
    # A folder that was written on Windows may be read elsewhere.
    return Path(CARRIED, reference["digest"][:12], PureWindowsPath(reference["name"]).name)


def _holds(path: Path, reference: Mapping[str, Any]) -> bool:
    with suppress(OSError):
        return (path.is_file() or (path / "config.json").is_file()) and digest_of(path) == reference["digest"]
    return False


def _files(path: Path) -> list[Path]:
    """Of a folder, only the network: checkpoints and logs may lie beside it. ONNX may keep its weights next door."""
    if path.is_dir():
        return [*path.glob("*config.json"), *path.glob("model*.safetensors*")]
    return [path, *path.parent.glob(f"{glob.escape(path.stem)}.*data")]


def _copy(file: Path, new: Path, earlier: Path) -> None:
    """A stream saves itself again and again, so it takes over the `earlier` copy where the disk allows."""
    with suppress(OSError):
        if filecmp.cmp(file, earlier):
            new.hardlink_to(earlier)
    if not new.exists():
        shutil.copy2(file, new)
