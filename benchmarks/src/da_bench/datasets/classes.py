"""One labelled input a domain: `ROOT/DOMAIN`, a folder of images, or `ROOT/DOMAIN.npz` or another embedding file."""

from pathlib import Path

from da_core.embeddings import EMBEDDING_SUFFIXES

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets._subsets import transductive


def build(request: Request) -> TaskFiles:
    return transductive(domain(request.root, request.source), domain(request.root, request.target), request.scratch)


def domain(root: Path, name: str) -> Path:
    spellings = (root / f"{name}{suffix}" for suffix in ("", *EMBEDDING_SUFFIXES))
    return next((path for path in spellings if path.exists()), root / name)
