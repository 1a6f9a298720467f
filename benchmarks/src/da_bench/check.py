"""`da-bench check`: prepare a suite's tasks and read every file of theirs, with nothing trained and nothing logged."""

import tempfile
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
    from da_bench.suite import load_suite

    faults: list[str] = []
    seen: set[Path] = set()
    for benchmark in load_suite(suite).narrowed(only or []).benchmarks:
        for source, target in benchmark.tasks:
            try:
                state = _checked(benchmark, source, target, data, seen)
            except (InputError, OSError) as error:
                state = "NOT READY"
                faults += str(error).splitlines()
            print(f"{benchmark.dataset} {source}→{target}: {state}", flush=True)
    print("", *dict.fromkeys(faults or ["Every task is ready."]), sep="\n")
    return 2 if faults else 0


def _checked(benchmark: "Benchmark", source: str, target: str, data: Path | None, seen: set[Path]) -> str:
    from da_core.cache import cache_dir

    from da_bench.datasets import Request, builder
    from da_bench.datasets._downloads import require
    from da_bench.methods import load_method

    load_method(benchmark.method)
    build = builder(benchmark.layout)
    if benchmark.path is None:
        return "needs no data"
    require(root := (data or Path()).absolute() / benchmark.path)
    with tempfile.TemporaryDirectory(dir=cache_dir("scratch")) as scratch:
        files = build(Request(root, source, target, benchmark.options, Path(scratch)))
        counts = [_read(path, seen) for path in (files.source, files.target, files.test)]
    return "ready, with {:,} source, {:,} target and {:,} test samples".format(*counts)


def _read(path: Path, seen: set[Path]) -> int:
    """Decode each sample at `path` that is not among those `seen` already, and count them all."""
    from da_core.folders import find_files
    from da_core.images import open_image
    from da_core.progress import progress
    from da_core.samples import read_unlabelled
    from olva import layouts, nifti

    if path.is_dir() and find_files(path, nifti.SUFFIXES):
        scans = layouts.read_labelled(path)
        for file, mask in progress(zip(scans.inputs.items, scans.labels, strict=True), "reading", len(scans)):
            if file.resolve() not in seen:
                nifti.labels_for(scan := nifti.Volume.open(file.resolve()), mask.resolve())
                scan.intensities()
                seen.add(file.resolve())
        return len(scans)
    samples = read_unlabelled(path)
    if isinstance(samples.items, list):
        for file in progress(sorted({file.resolve() for file in samples.items} - seen), "reading"):
            open_image(file, at_least=1)
            seen.add(file)
    return len(samples)
