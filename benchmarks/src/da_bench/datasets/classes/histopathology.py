"""Synthetic tissue tiles. The domains `lab` and `lab-again` share one acquisition; `clinic` has another."""

from da_core import InputError
from fomo_shift.synthetic import SECOND_SITE, Acquisition, write_tiles

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets.classes.subsets import transductive

SITES = {"lab": Acquisition(), "lab-again": Acquisition(), "clinic": SECOND_SITE}


def build(request: Request) -> TaskFiles:
    if unknown := {request.source, request.target} - set(SITES):
        raise InputError(f"The histopathology world has no domain {unknown.pop()!r}. It has: {', '.join(SITES)}.")
    source, target = (
        write_tiles(request.scratch / name, request.options.get("tiles", 300), SITES[name], list(SITES).index(name))
        for name in (request.source, request.target)
    )
    return transductive(source, target, request.scratch)
