"""A synthetic heart phantom in two modalities, `mr` and `ct`. No anatomy is shared between the three sets."""

from da_core import InputError
from olva.synthetic import MODALITIES, write_scans

from da_bench.datasets import Request, TaskFiles


def build(request: Request) -> TaskFiles:
    if unknown := {request.source, request.target} - set(MODALITIES):
        raise InputError(f"The phantom has no modality {unknown.pop()!r}. It has: {', '.join(MODALITIES)}.")
    parts = (("source", request.source), ("target", request.target), ("test", request.target))
    source, target, test = (
        write_scans(request.scratch / part, request.options.get("scans", 6), MODALITIES[modality], seed)
        for seed, (part, modality) in enumerate(parts)
    )
    return TaskFiles(source, target, test, [(target, test)])
