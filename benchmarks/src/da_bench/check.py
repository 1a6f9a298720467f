"""`da-bench check`: prepare a suite's tasks and read every file of theirs, with nothing trained and nothing logged."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from da_core import InputError

if TYPE_CHECKING:
    from da_bench.suite import Benchmark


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
    from da_bench.runner import runs_of
    from da_bench.suite import load_suite

    runs_of(chosen := load_suite(suite).narrowed(only or []))  # refuses blocks that clash
    logging.getLogger("da_core").setLevel(logging.WARNING)  # what each reader found is noise here
    faults: list[str] = []
    seen: set[Path] = set()
    for benchmark in chosen.benchmarks:
        for source, target in benchmark.tasks:
            try:
                state = _checked(benchmark, source, target, data, seen)
            except (InputError, OSError) as error:
                state = "NOT READY"
                faults += str(error).splitlines()
            print(f"{benchmark.dataset} {source}→{target}: {state}", flush=True)
    print("", *dict.fromkeys(faults or ["Every task is ready."]), sep="\n")
    return 2 if faults else 0


def _checked(benchmark: Benchmark, source: str, target: str, data: Path | None, seen: set[Path]) -> str:
    from da_core.storage.cache import cache_dir

    from da_bench.datasets import Request, builder
    from da_bench.datasets._downloads import require
    from da_bench.methods import load_method

    load_method(benchmark.method)
    root = Path.cwd() if benchmark.path is None else (data or Path()).absolute() / benchmark.path
    require(root)
    with tempfile.TemporaryDirectory(dir=cache_dir("scratch")) as scratch:
        files = builder(benchmark.layout)(Request(root, source, target, benchmark.options, Path(scratch)))
        reader = READERS.get(benchmark.method, _samples)
        labelled = {files.source, *({files.test} - {files.target})}  # a target need not have labels
        counts = [
            0 if (path / "model.json").exists() else reader(path, path in labelled, seen)
            for path in (files.source, files.target, files.test)
        ]
    return "ready, with {:,} source, {:,} target and {:,} test samples".format(*counts)


def _samples(path: Path, labelled: bool, seen: set[Path]) -> int:
    """Decode each sample at `path` that is not among those `seen` already, and count them all."""
    from da_core.data.samples import read_labelled, read_unlabelled

    data = read_labelled(path).inputs if labelled else read_unlabelled(path)
    return _decoded(data.items, seen) if isinstance(data.items, list) else len(data)


def _boxes(path: Path, labelled: bool, seen: set[Path]) -> int:
    from da_core.data.splits import TESTING, TRAINING
    from irg_sfod.readers import coco, labelled_images, plain_images

    if labelled:
        files = {file for splits in (TRAINING, TESTING) for file in labelled_images(path, splits).inputs.items}
        return _decoded(sorted(files), seen)
    return _decoded((coco.catalogue(path).images if path.suffix.lower() == ".json" else plain_images(path)).items, seen)


def _scans(path: Path, labelled: bool, seen: set[Path]) -> int:
    from olva import layouts, nifti

    files = layouts.read_unlabelled(path).items
    for file in _unseen(files, seen):
        nifti.Volume.open(file).intensities()
    if labelled:
        data = layouts.read_labelled(path)
        for file, mask in zip(data.inputs.items, data.labels, strict=True):
            nifti.labels_for(nifti.Volume.open(file.resolve()), mask.resolve())
    return len(files)


READERS = {"irg-sfod": _boxes, "olva": _scans}


def _decoded(files: list[Path], seen: set[Path]) -> int:
    from da_core.data.images import IMAGE_SUFFIXES, open_image

    for file in _unseen([file for file in files if file.suffix.lower() in IMAGE_SUFFIXES], seen):
        open_image(file, at_least=1)
    return len(files)


def _unseen(files: list[Path], seen: set[Path]) -> Iterator[Path]:
    """Through the task's links, so that a message names the user's own file."""
    from da_core.console import progress

    for file in progress(sorted({file.resolve() for file in files} - seen), "reading"):
        yield file
        seen.add(file)
