"""Finding the files in a folder as people hand it over."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from da_core.data import Unlabelled
from da_core.errors import InputError, existing
from da_core.notes import notes

UNDECODABLE = (".heic", ".heif", ".dcm", ".dng", ".cr2", ".nef", ".svs", ".ndpi")


def find_files(root: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """`walk_files`, sorted. Where photographs are wanted, those that we cannot decode are counted to the user."""
    files = sorted(walk_files(root, suffixes + UNDECODABLE * (".jpg" in suffixes)))
    if foreign := [file for file in files if not file.name.lower().endswith(suffixes)]:
        note = "%s: %d files such as %s are left out, since that format cannot be read. Convert them to PNG or JPEG."
        notes.warning(note, root, len(foreign), foreign[0].name)
    return [file for file in files if file.name.lower().endswith(suffixes)]


def walk_files(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Files below `root` with one of the suffixes in any case, without hidden files and archive litter."""
    for folder, folders, names in os.walk(root, onerror=_fail, followlinks=True):
        here = Path(folder).resolve()
        folders[:] = [name for name in folders if _visible(name) and not here.is_relative_to((here / name).resolve())]
        yield from (Path(folder, name) for name in names if _visible(name) and name.lower().endswith(suffixes))


def unlabelled_files(root: Path, suffixes: tuple[str, ...]) -> Unlabelled[list[Path]]:
    """One file, or all below a folder. An id is the path below `root`."""
    if existing(root).is_file() and root.name.lower().endswith(suffixes):
        return Unlabelled(root, [root.name], [root])
    if not (files := find_files(root, suffixes) if root.is_dir() else []):
        raise InputError(f"{root}: holds no file that ends in {', '.join(suffixes)}. Check the path.")
    return Unlabelled(root, [file.relative_to(root).as_posix() for file in files], files)


def files_by_ending(root: Path, suffixes: tuple[str, ...]) -> dict[str, list[Path]]:
    """The files below `root`, under the `path_key` of each ending of their path, with and without the suffix."""
    index: dict[str, list[Path]] = {}
    for file in find_files(root, suffixes):
        for spelling in (file, file.with_suffix("")):
            parts = spelling.relative_to(root).parts
            for start in range(len(parts)):
                index.setdefault(path_key("/".join(parts[start:])), []).append(file)
    return index


def path_key(name: str) -> str:
    """Equal for the ways in which people and systems spell one relative path."""
    return unicodedata.normalize("NFC", name.replace("\\", "/").removeprefix("./")).casefold()


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _fail(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):  # a folder that was moved away meanwhile holds nothing
        raise error
