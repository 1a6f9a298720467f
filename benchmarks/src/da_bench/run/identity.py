"""Hashes of code and of data, from which the harness knows what it has done before."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from da_core.storage.cache import fingerprint

from da_bench.datasets import LAYOUTS
from da_bench.methods import RIVALS

HERE = Path(__file__).parent


@cache
def source_files(package: str) -> list[Path]:
    """The files of a package or module, found without importing it."""
    if not (spec := find_spec(package)):
        return []
    if not spec.submodule_search_locations:
        return [Path(spec.origin)] if spec.origin else []
    found = (file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*"))
    return sorted(file for file in found if file.is_file() and "__pycache__" not in file.parts)


@cache
def code_version(package: str) -> str:
    """Of all that can change a method's result: its package, da-core, and the harness's training and scoring."""
    borrowed = ["fomo_shift", "gues", "da_bench.selection"] if package == RIVALS else []
    return fingerprint(*map(source_files, [package, *borrowed, "da_core"]), HERE / "jobs.py")


@cache
def layouts_version(*layouts: str) -> str:
    """Of all that can change the files that these layouts make."""
    used = ["da_core", "da_bench.datasets", *filter(None, (LAYOUTS[name].uses for name in layouts))]
    return fingerprint(HERE / "tasks.py", [source_files(package) for package in used])


def stamp(paths: Iterable[Path], without: Path) -> str:
    """Of the names, sizes and times of all files below `paths`: a quick sign that their contents are as they were."""
    digest, seen = hashlib.sha256(), {str(without)}
    for path in paths:
        for entry in _entries(str(path), seen):
            digest.update(os.fsencode(entry))
    return digest.hexdigest()


def _entries(path: str, seen: set[str]) -> Iterator[str]:
    # Strings, since pathlib would take most of the time on a large data set.
    if os.path.isfile(path):  # noqa: PTH113
        status = os.stat(path)  # noqa: PTH116
        # An archive or `cp -p` can set the time of modification, but nothing can set the time of change.
        yield f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0"
    elif os.path.isdir(path) and (real := os.path.realpath(path)) not in seen:  # noqa: PTH112
        seen.add(real)
        for name in sorted(os.listdir(path)):  # noqa: PTH208
            if not name.startswith("."):
                yield from _entries(f"{path}/{name}", seen)
