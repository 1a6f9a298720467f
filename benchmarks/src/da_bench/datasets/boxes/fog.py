"""Synthetic shapes with boxes, one class of them rare and small. The domains are `clear` and `fog`."""

from da_core import InputError
from irg_sfod.synthetic import write_domain

from da_bench.datasets import Request, TaskFiles


def build(request: Request) -> TaskFiles:
    if unknown := {request.source, request.target} - {"clear", "fog"}:
        raise InputError(f"The fog world has no domain {unknown.pop()!r}. It has: clear, fog.")
    parts = {"source": request.source, "target": request.target, "test": request.target}
    source, target, test = (
        write_domain(request.scratch / part, request.options.get("images", 100), fog=domain == "fog", seed=seed)
        for seed, (part, domain) in enumerate(parts.items())
    )
    return TaskFiles(source, target, test, [(target, test)])
