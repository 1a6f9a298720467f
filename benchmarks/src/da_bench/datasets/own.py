"""The user's own inputs, as they are. The options `source`, `target` and perhaps `test` are their paths."""

from pathlib import Path

from da_bench.datasets import Request, TaskFiles


def build(request: Request) -> TaskFiles:
    source, target = Path(request.options["source"]), Path(request.options["target"])
    return TaskFiles(source, target, Path(request.options.get("test", target)), [])
