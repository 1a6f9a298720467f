"""Writing part of a classification data set as an input of its own."""

from pathlib import Path

import numpy as np
from da_core.data import Array, Labelled
from da_core.data.samples import Samples, read_labelled
from da_core.data.tables import write_csv

from da_bench.datasets import TaskFiles

FOLDS = 3


def write_subset(data: Labelled[Samples, Array], rows: Array, out: Path, names: Array | None = None) -> Path:
    """An embedding file, or a folder of links with a label table. `names` replace the rows' class names."""
    import pandas as pd

    names = np.array(data.classes)[data.labels[rows]] if names is None else names
    files = data.inputs.items
    if data.inputs.columns:  # domains may have them in different orders
        table = pd.DataFrame(np.asarray(files)[rows], columns=data.inputs.columns)
        table.assign(label=names, group=data.groups[rows]).to_parquet(out := out.with_suffix(".parquet"), index=False)
        return out
    if not isinstance(files, list):
        np.savez(out := out.with_suffix(".npz"), x=files[rows], y=names, group=data.groups[rows])
        return out
    out.mkdir()
    links = [f"{row:07}{files[row].suffix}" for row in rows]
    for link, row in zip(links, rows, strict=True):
        (out / link).symlink_to(files[row].resolve())
    write_csv(out / "labels.csv", ["file", "label", "group"], zip(links, names, data.groups[rows], strict=True))
    return out


def fold_of(data: Labelled[Samples, Array]) -> Array:
    """Each sample's fold. A group is never split."""
    groups, first, owner = np.unique(data.groups, return_index=True, return_inverse=True)
    # Dealt class by class, so that every fold gets its share of each.
    order = np.lexsort((np.random.default_rng(0).random(len(groups)), data.labels[first]))
    return np.argsort(order)[owner] % FOLDS


def transductive(source: Path, target: Path, scratch: Path) -> TaskFiles:
    """Adapt on the whole target and score on it. The ceiling is cross-validated there, by group."""
    data = read_labelled(target)
    fold = fold_of(data)
    pairs = [
        (
            write_subset(data, np.flatnonzero(fold != index), scratch / f"train-{index}"),
            write_subset(data, np.flatnonzero(fold == index), scratch / f"held-out-{index}"),
        )
        for index in np.unique(fold)
    ]
    return TaskFiles(source, target, target, pairs)
