"""Finding the files in a folder as people hand it over."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from da_core.console import note_left_out
from da_core.data import Unlabelled
from da_core.data.dicom import is_dicom
from da_core.errors import InputError, existing

# For each kind of data, by one of its suffixes: the formats of that kind which we cannot decode.
UNDECODABLE = {
    ".jpg": (".heic", ".heif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".svs", ".ndpi", ".czi"),
    ".nii": (".mha", ".mhd", ".nrrd", ".mgz", ".hdr", ".dcm"),
}


def find_files(root: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """`walk_files`, sorted. Files of the same kind that we cannot decode are counted to the user."""
    files = sorted(walk_files(root, sum((UNDECODABLE.get(suffix, ()) for suffix in suffixes), suffixes)))
    if foreign := [file for file in files if not has_suffix(file, suffixes)]:
        note_left_out(root, len(foreign), f"such as {foreign[0].name}, since that format cannot be read", "file")
    files = [file for file in files if has_suffix(file, suffixes)]
    converted = {file.with_suffix("") for file in files if not is_dicom(file)} if ".dcm" in suffixes else set()
    originals = {file for file in files if converted & {file, file.with_suffix("")} and is_dicom(file)}
    note_left_out(root, len(originals), "of DICOM, each beside a converted copy", "file")
    return [file for file in files if file not in originals]


def has_suffix(file: Path, suffixes: tuple[str, ...]) -> bool:
    """A DICOM file counts as `.dcm` under any name."""
    return file.name.lower().endswith(suffixes) or (".dcm" in suffixes and is_dicom(file))


def walk_files(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Files below `root` with one of the suffixes in any case, without hidden files and archive litter."""
    for folder, folders, names in os.walk(root, onerror=_fail, followlinks=True):
        here = Path(folder).resolve()
        folders[:] = [name for name in folders if _visible(name) and not here.is_relative_to((here / name).resolve())]
        yield from (file for name in names if _visible(name) and has_suffix(file := Path(folder, name), suffixes))


def unlabelled_files(
    root: Path, suffixes: tuple[str, ...], find: Callable[[Path], list[Path]] | None = None
) -> Unlabelled[list[Path]]:
    """One file, or all below a folder, or those that `find` takes there. An id is the path below `root`."""
    if existing(root).is_file() and has_suffix(root, suffixes):
        return Unlabelled(root, [root.name], [root])
    if not (files := root.is_dir() and (find(root) if find else find_files(root, suffixes))):
        raise InputError(f"{root}: holds no file that ends in {', '.join(suffixes)}. Check the path.")
    return Unlabelled(root, [file.relative_to(root).as_posix() for file in files], files)


def files_by_ending(root: Path, files: Iterable[Path]) -> dict[str, list[Path]]:
    """Files below `root`, under the `path_key` of each ending of their path, with and without the suffix."""
    index: dict[str, list[Path]] = {}
    for file in files:
        for spelling in (file, file.with_suffix("")) if file.suffix[1:2].isalpha() else (file,):
            parts = spelling.relative_to(root).parts
            for start in range(len(parts)):
                index.setdefault(path_key("/".join(parts[start:])), []).append(file)
    return index


def path_key(name: str) -> str:
    """Equal for the ways in which people and systems spell one relative path."""
    return unicodedata.normalize("NFC", name.replace("\\", "/").removeprefix("./")).casefold()


def relocated(stored: Path, model: Path) -> Path:
    """Where a file that a model folder refers to lies now, if the two have moved together."""
    endings = [Path(*stored.parts[start:]) for start in range(1, len(stored.parts))]
    near = (folder / ending for ending in endings for folder in model.resolve().parents[:3])
    return next(filter(Path.exists, (stored, *near)), stored)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _fail(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):  # a folder that was moved away meanwhile holds nothing
        raise error
