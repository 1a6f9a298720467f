"""Scans with masks: `ROOT/DOMAIN`, in any layout that olva reads, such as MM-WHS's `mr_train` and `ct_train`.

The options `source`, `target` and `test` each give a first and a last scan, counted from 1 in order of name.
"""

from pathlib import Path

from da_core import InputError
from olva.io.layouts import read_labelled

from da_bench.datasets import Request, TaskFiles


def build(request: Request) -> TaskFiles:
    parts = (("source", request.source), ("target", request.target), ("test", request.target))
    source, target, test = (_linked(request, part, domain) for part, domain in parts)
    return TaskFiles(source, target, test, [(target, test)])


def _linked(request: Request, part: str, domain: str) -> Path:
    data = read_labelled(request.root / domain)
    pairs = list(zip(data.inputs.items, data.labels, strict=True))
    first, last = request.options.get(part, (0, 0))
    if not 1 <= first <= last <= len(pairs):
        raise InputError(f"options.{part} must be [first, last] among the {len(pairs)} scans of {domain}.")
    for scan, mask in pairs[first - 1 : last]:
        for kind, file in (("images", scan), ("labels", mask)):
            (folder := request.scratch / part / kind).mkdir(parents=True, exist_ok=True)
            (folder / file.name).symlink_to(file.resolve())
    return request.scratch / part
