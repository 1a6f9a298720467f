"""Graded images, `ROOT/DOMAIN`, split by patient, so that a domain can be its own target.

The options `source` and `target` are numbers of images. A source is the first patients of a fixed shuffle, and a target
the next ones. `DOMAIN+healthy` keeps, of all the later patients' images, those of the first class and an eighth of the
rest: a change of case mix, and of nothing else.
"""

import numpy as np
from da_core.data.samples import read_labelled

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets.classes.subsets import transductive, write_subset


def build(request: Request) -> TaskFiles:
    parts = []
    for part, name in (("source", request.source), ("target", request.target)):
        data, random = read_labelled(request.root / name.removesuffix("+healthy")), np.random.default_rng(0)
        patients, owner = np.unique(data.groups, return_inverse=True)
        turn = random.permutation(len(patients))[owner]
        early = np.cumsum(np.bincount(turn))[turn] <= request.options["source"]
        kept = early if part == "source" else ~early
        if name.endswith("+healthy"):
            kept &= (data.labels == 0) | (random.random(len(data)) < 1 / 8)
        rows = np.flatnonzero(kept)[np.argsort(turn[kept], kind="stable")][: request.options[part]]
        parts.append(write_subset(data, rows, request.scratch / part))
    return transductive(parts[0], parts[1], request.scratch)
