"""A task's files with the fingerprints of their contents, built once and kept until the data changes."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from da_core import InputError
from da_core.errors import existing
from da_core.storage.cache import fingerprint

from da_bench.datasets import Request, builder
from da_bench.identity import stamp


@dataclass(frozen=True)
class Input:
    path: Path
    digest: str


@dataclass(frozen=True)
class Task:
    """As `TaskFiles`. It is current while `stamp` is that of the files below `origins`.

    It has no stamp if we cannot tell all the files that it comes from. Then each harness reads it again.
    """

    source: Input
    target: Input
    test: Input
    supervised: list[tuple[Input, Input]]
    origins: list[Path]
    stamp: str | None

    @property
    def digest(self) -> str:
        return fingerprint(self.source.digest, self.target.digest, self.test.digest)


def prepare(
    folder: Path, layout: str, root: Path | None, domains: tuple[str, str], options: Mapping[str, Any], results: Path
) -> Task:
    shutil.rmtree(scratch := folder / "files", ignore_errors=True)
    scratch.mkdir()
    files = builder(layout)(Request(root or Path.cwd(), *domains, options, scratch))
    origins, traced = [root] if root else [], list[bool]()

    def is_elsewhere(file: Path) -> bool:
        return not any(map(file.is_relative_to, [folder, root or folder]))

    @cache
    def described(path: Path) -> Input:
        if results.is_relative_to(existing(path).resolve()):
            raise InputError(f"{path} holds the results folder. Choose another --results.")
        listed = Listed() if path.is_relative_to(folder) else _listed(path)
        origins.extend(filter(is_elsewhere, (path, *listed.files)))
        traced.append(listed.traced or not is_elsewhere(path))
        return Input(path, fingerprint(path, listed.files, listed.boxes))

    source, target, test = map(described, (files.source, files.target, files.test))
    supervised = [(described(labelled), described(held_out)) for labelled, held_out in files.supervised]
    return Task(source, target, test, supervised, origins, stamp(origins, results) if all(traced) else None)


@dataclass(frozen=True)
class Listed:
    """What an input refers to beyond its own bytes. Unless it is `traced`, further files may decide what it holds."""

    files: list[Path] = field(default_factory=list)
    boxes: object = None
    traced: bool = True


def _listed(path: Path) -> Listed:
    """If an input cannot be read, the method will say why."""
    if path.is_file():
        try:
            return _named_in(path)
        except InputError:
            return Listed(traced=False)
    found = []
    for file in sorted(path.glob("[!.]*")):  # a folder's table may name files elsewhere
        if file.stem.lower() in ("labels", "data", "dataset") and file.is_file():
            found.append(_listed(file))
    outside = [file for listed in found for file in listed.files if not file.is_relative_to(path)]
    return Listed(outside, [listed.boxes for listed in found], all(listed.traced for listed in found))


def _named_in(file: Path) -> Listed:
    from da_core.data.labels import is_table
    from da_core.data.samples import read_unlabelled
    from da_core.data.splits import TESTING, TRAINING

    if file.suffix.lower() == ".json":
        from irg_sfod.readers import coco

        return Listed(coco.catalogue(file).images.items)
    if file.suffix.lower() in (".yaml", ".yml") or file.resolve().parent.parent.name == "ImageSets":
        from irg_sfod.readers import labelled_images

        parts = [labelled_images(file, splits) for splits in (TRAINING, TESTING)]
        boxes = [[part.classes, *map(vars, part.labels)] for part in parts]
        return Listed([image for part in parts for image in part.inputs.items], boxes, traced=False)
    return Listed(items if is_table(file) and isinstance(items := read_unlabelled(file).items, list) else [])
