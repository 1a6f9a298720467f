"""One labelled input a domain: `ROOT/DOMAIN`, a folder of images, or `ROOT/DOMAIN.npz` or another embedding file.

That covers Office-31 (`amazon/images/CLASS`), Office-Home (`OfficeHomeDataset_10072016/Real World/CLASS`) and VisDA
(`train/CLASS` and `validation/CLASS`, after the README of VisionLearningGroup/taskcv-2017-public). The owners' pages
that we could reach do not name the two Office sets' folders, so those follow public loaders.
"""

from pathlib import Path

from da_core import InputError
from da_core.data.embeddings import EMBEDDING_SUFFIXES

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets.classes.subsets import transductive
from da_bench.datasets.downloads import cure


def build(request: Request) -> TaskFiles:
    return transductive(domain(request.root, request.source), domain(request.root, request.target), request.scratch)


def domain(root: Path, name: str) -> Path:
    """In `root`, or in its only folder, as when an archive was unpacked there."""
    inner = [folder for folder in root.glob("[!._]*") if folder.is_dir()]
    for folder in (root, *inner) if len(inner) == 1 else (root,):
        for suffix in ("", *EMBEDDING_SUFFIXES):
            if (path := folder / f"{name}{suffix}").exists():
                return path
    raise InputError(f"{root / name} is missing. {cure(root)}")
