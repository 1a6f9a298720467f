"""Synthetic fundus photographs from two cameras, `hospital` and `clinic`."""

from da_core import InputError
from gues.synthetic import CAMERAS, write_fundi

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets.classes.subsets import transductive


def build(request: Request) -> TaskFiles:
    if unknown := {request.source, request.target} - set(CAMERAS):
        raise InputError(f"There is no synthetic camera {unknown.pop()!r}. Choose from: {', '.join(CAMERAS)}.")
    source, target = (
        write_fundi(request.scratch / str(seed), request.options.get("images", 150), CAMERAS[name], seed)
        for seed, name in enumerate((request.source, request.target))
    )
    return transductive(source, target, request.scratch)
