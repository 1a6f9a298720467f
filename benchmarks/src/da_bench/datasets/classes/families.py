"""One labelled embedding file a domain, `ROOT/DOMAIN.npz`, cut to a size at which hundreds of tasks are quick.

The target keeps only the source's classes. `DOMAIN+long-tailed` thins them, from all of one to a twentieth of another.
A domain against itself is split in halves. There is no ceiling.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from da_core.data import Array, Labelled
from da_core.data.samples import read_labelled

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets.classes.subsets import write_subset

LONG_TAILED, MOST_ROWS, RAREST = "+long-tailed", 1200, 1 / 20


def build(request: Request) -> TaskFiles:
    names = request.source, request.target.removesuffix(LONG_TAILED)
    domains = {name: read_labelled(request.root / f"{name}.npz") for name in names}
    labels = {name: labels_of(data) for name, data in domains.items()}
    parts = zip(names, task_rows(labels, request.source, request.target), ("source", "target"), strict=True)
    source, target = (write_subset(domains[name], rows, request.scratch / role) for name, rows, role in parts)
    return TaskFiles(source, target, target, [])


def labels_of(data: Labelled[Any, Array]) -> Array:
    return np.array(data.classes)[data.labels]


def task_rows(labels: Mapping[str, Array], source: str, target: str) -> tuple[Array, Array]:
    """The rows of the source's file and of the target's."""
    domain = target.removesuffix(LONG_TAILED)
    home, away = (np.random.default_rng(0).permutation(len(labels[name]))[:MOST_ROWS] for name in (source, domain))
    if domain == source:
        home, away = np.array_split(home, 2)
    kept = np.isin(labels[domain][away], labels[source][home])
    if target != domain:
        random, (classes, positions) = np.random.default_rng(1), np.unique(labels[domain][away], return_inverse=True)
        shares = np.geomspace(1, RAREST, len(classes))[random.permutation(len(classes)).argsort()]
        kept &= random.random(len(away)) < shares[positions]
    return home, away[kept]
