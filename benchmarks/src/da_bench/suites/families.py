"""Blocks that stand for one block a family: a folder with an embedding file for each domain."""

import os
from collections.abc import Iterator, Sequence
from glob import glob
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.console import quiet
from da_core.data.samples import read_labelled
from da_core.settings import Settings, validated
from pydantic import Field, PositiveInt

from da_bench.datasets.classes.families import LONG_TAILED, labels_of, task_rows

LEAST_ROWS = 100


class Families(Settings):
    """`folders` are patterns below the data folder. Each family gives up to `pairs` random pairs of domains."""

    folders: list[str] = Field(min_length=1)
    pairs: PositiveInt = 10


def by_family(block: Any, data: Path | None, only: Sequence[str]) -> Iterator[Any]:
    if not isinstance(block, dict) or "families" not in block:
        yield block
        return
    wanted = validated(Families, block["families"], "families")
    patterns = " and ".join(f"{pattern}/DOMAIN.npz" for pattern in wanted.folders)
    if data is None:
        raise InputError(f"This suite reads {patterns}. Give the folder that holds them as --data.")
    matches = (match for pattern in wanted.folders for match in sorted(glob(pattern, root_dir=data)))  # noqa: PTH207
    names = {data / match: "-".join(Path(match).parts[1:]) or (data / match).resolve().name for match in matches}
    folders = [folder for folder, name in names.items() if name in only] or list(names)  # others are not even read
    if not (found := {folder: tasks for folder in folders if (tasks := _tasks(folder, wanted.pairs))}):
        raise InputError(f"{data}: holds no {patterns} with {LEAST_ROWS} rows. Give the folder that does as --data.")
    rest = {key: value for key, value in block.items() if key != "families"}
    for folder, tasks in found.items():
        yield {
            "dataset": names[folder],
            "layout": "family",
            "path": os.path.relpath(folder, data),
            "tasks": tasks,
        } | rest


def _tasks(folder: Path, most: int) -> list[tuple[str, str]]:
    """Each pair as it is and long-tailed, and the same for the largest domain against itself, as a control."""
    with quiet():
        labels = {file.stem: labels_of(read_labelled(file)) for file in sorted(folder.glob("[!.]*.npz"))}
    pairs = list(permutations(labels, 2))
    drawn = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))[:most]]
    control = [(largest := max(labels, key=lambda name: len(labels[name])), largest)] if pairs else []
    tasks = [(source, target + variant) for source, target in drawn + control for variant in ("", LONG_TAILED)]
    return [task for task in tasks if len(task_rows(labels, *task)[1]) >= LEAST_ROWS]
