"""A task's files with the fingerprints of their contents, built once and kept until the data changes."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from da_core import InputError
from da_core.data.splits import TESTING, TRAINING
from da_core.errors import existing
from da_core.storage.cache import fingerprint

from da_bench.datasets import Request, builder
from da_bench.methods import task_of
from da_bench.records import Input
from da_bench.run.identity import stamp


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
    folder: Path,
    method: str,
    layout: str,
    root: Path | None,
    domains: tuple[str, str],
    options: Mapping[str, Any],
    results: Path,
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
        listed = Listed() if path.is_relative_to(folder) or (path / "model.json").exists() else _listed(path, method)
        origins.extend(filter(is_elsewhere, (path, *listed.files)))
        traced.append(listed.traced or not is_elsewhere(path))
        return Input(path, fingerprint(path, listed.files, *listed.labels))

    source, target, test = map(described, (files.source, files.target, files.test))
    supervised = [(described(labelled), described(held_out)) for labelled, held_out in files.supervised]
    return Task(source, target, test, supervised, origins, stamp(origins, results) if all(traced) else None)


@dataclass(frozen=True)
class Listed:
    """What an input refers to beyond its own bytes. Unless it is `traced`, further files may decide what it holds."""

    files: list[Path] = field(default_factory=list)
    labels: list[object] = field(default_factory=list)
    traced: bool = True


def _listed(path: Path, method: str) -> Listed:
    """As the method's own readers find it. If they cannot, the method will say why."""
    task, samples, labels = task_of(method), list[Any](), list[Any]()
    with suppress(InputError):
        samples.append(task.unlabelled(path).items)
    readable = bool(samples)
    for splits in (TRAINING, TESTING):
        with suppress(InputError):
            samples.append((data := task.labelled(path, splits)).inputs.items)
            labels += data.labels if isinstance(data.labels, list) else []
    named = [*(item for items in samples if isinstance(items, list) for item in items), *labels]
    outside = sorted({item for item in named if isinstance(item, Path) and not item.is_relative_to(path)})
    # Boxes may come from files that we are not told of, unless those are part of the input.
    parsed = [vars(label) for label in labels if outside and is_dataclass(label)]
    return Listed(outside, [*parsed], readable and (not parsed or path.suffix.lower() == ".json"))
