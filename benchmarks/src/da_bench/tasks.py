"""A task's files with the fingerprints of their contents, built once and kept until the data changes."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from da_core import InputError
from da_core.storage.cache import fingerprint

from da_bench.datasets import Request, builder
from da_bench.identity import stamp


@dataclass(frozen=True)
class Input:
    path: Path
    digest: str


@dataclass(frozen=True)
class Task:
    """As `TaskFiles`. It is current while `stamp` is that of the files below `origins`."""

    source: Input
    target: Input
    test: Input
    supervised: list[tuple[Input, Input]]
    origins: list[Path]
    stamp: str

    @property
    def digest(self) -> str:
        return fingerprint(self.source.digest, self.target.digest, self.test.digest)


def prepare(
    folder: Path, layout: str, root: Path | None, domains: tuple[str, str], options: Mapping[str, Any], results: Path
) -> Task:
    shutil.rmtree(scratch := folder / "files", ignore_errors=True)
    scratch.mkdir()
    files = builder(layout)(Request(root or Path.cwd(), *domains, options, scratch))
    origins = [root] if root else []

    @cache
    def described(path: Path) -> Input:
        if results.is_relative_to(path.resolve()):
            raise InputError(f"{path} holds the results folder. Choose another --results.")
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
        listed = _listed(path)
        origins.extend(file for file in (path, *listed) if not any(map(file.is_relative_to, [folder, root or folder])))
        return Input(path, fingerprint(path, listed))

    source, target, test = map(described, (files.source, files.target, files.test))
    supervised = [(described(labelled), described(held_out)) for labelled, held_out in files.supervised]
    return Task(source, target, test, supervised, origins, stamp(origins, results))


def _listed(path: Path) -> list[Path]:
    """The images that a table, a list or a COCO file names. If it cannot be read, the method will say why."""
    with suppress(InputError):
        if path.is_file() and path.suffix.lower() == ".json":
            from irg_sfod.readers import coco

            return coco.catalogue(path).images.items
        if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx"):
            from da_core.data.samples import read_unlabelled

            return items if isinstance(items := read_unlabelled(path).items, list) else []
    return []
