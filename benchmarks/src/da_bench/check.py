"""`da-bench check`: prepare a suite's tasks and read every file of theirs, with nothing trained and nothing logged."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from da_core import InputError
from da_core.console import quiet
from da_core.data import Labelled, Unlabelled

if TYPE_CHECKING:
    from da_bench.suites import Benchmark


def check(suite: str, /, *, data: Path | None = None, only: list[str] | None = None) -> int:
    """Say what a suite's data lacks or has malformed, and where to get it. Ends with status 2 if anything is.

    Parameters
    ----------
    suite
        A name from `da-bench list`, or a TOML file.
    data
        The folder that holds the suite's data sets.
    only
        Check just this method or data set. Repeat it to narrow further.
    """
    from da_bench.run.plan import require_recipes
    from da_bench.suites import load_suite

    require_recipes(chosen := load_suite(suite, data, only or ()))
    faults: list[str] = []
    seen: set[Path] = set()
    for benchmark in chosen.benchmarks:
        for source, target in benchmark.tasks:
            try:
                with quiet():
                    state = _checked(benchmark, source, target, data, seen)
            except (InputError, OSError) as error:
                state = "NOT READY"
                faults += str(error).splitlines()
            print(f"{benchmark.dataset} {source}→{target}: {state}", flush=True)
    print("", *dict.fromkeys(faults or ["Every task is ready."]), sep="\n")
    return 2 if faults else 0


def _checked(benchmark: Benchmark, source: str, target: str, data: Path | None, seen: set[Path]) -> str:
    from da_core.data.splits import TESTING, TRAINING

    from da_bench.datasets import Request, builder
    from da_bench.datasets.downloads import require
    from da_bench.methods import task_of

    task = task_of(benchmark.method)
    root = Path.cwd() if benchmark.path is None else (data or Path()).absolute() / benchmark.path
    require(root)
    with _scratch() as scratch:
        files = builder(benchmark.layout)(Request(root, source, target, benchmark.options, scratch))
        is_model = (files.source / "model.json").exists()
        sources = 0 if is_model else _with_labels(task.labelled(files.source, TRAINING), seen)
        targets = _decoded(task.unlabelled(files.target), seen)
        # A target need not have labels.
        tests = targets if files.test == files.target else _with_labels(task.labelled(files.test, TESTING), seen)
    return f"ready, with {sources:,} source, {targets:,} target and {tests:,} test samples"


@contextmanager
def _scratch() -> Iterator[Path]:
    """A folder for a task's links. A message about one of them names the user's own file instead."""
    from da_core.storage.cache import cache_dir

    with tempfile.TemporaryDirectory(dir=cache_dir("scratch")) as folder:
        try:
            yield Path(folder)
        except InputError as error:
            told = re.sub(rf"{re.escape(folder)}[^\s:]*", lambda link: str(Path(link[0]).resolve()), str(error))
            raise InputError(told) from error


def _with_labels(data: Labelled[Any, Any], seen: set[Path]) -> int:
    from olva.io import nifti

    count = _decoded(data.inputs, seen)
    for scan, mask in zip(data.inputs.items, data.labels, strict=True):
        if isinstance(mask, Path) and mask.name.lower().endswith(nifti.SUFFIXES):
            nifti.labels_for(nifti.Volume.open(scan.resolve()), mask.resolve())
    return count


def _decoded(data: Unlabelled[Any], seen: set[Path]) -> int:
    """Decode each image and scan that is not among those `seen` already, and count all samples."""
    from da_core.data.images import IMAGE_SUFFIXES, open_image
    from olva.io import nifti

    for file in _unseen([item for item in data.items if isinstance(item, Path)], seen):
        if file.suffix.lower() in IMAGE_SUFFIXES:
            open_image(file, at_least=1)
        elif file.name.lower().endswith(nifti.SUFFIXES):
            nifti.Volume.open(file).intensities()
    return len(data)


def _unseen(files: list[Path], seen: set[Path]) -> Iterator[Path]:
    """Through the task's links, since tasks share files."""
    from da_core.console import progress

    for file in progress(sorted({file.resolve() for file in files} - seen), "reading"):
        yield file
        seen.add(file)
