"""Four public sets of fundus photographs, graded 0 to 4: `ROOT/{aptos,ddr,deepdrid,messidor2}`, as downloaded.

Ungradable images are left out. All of a set's splits are pooled, as in the GUES paper.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from da_core import InputError
from da_core.data import Array, Labelled, Unlabelled, with_classes
from da_core.data.labels import labelled_files
from da_core.data.tables import Table
from da_core.evaluation.grades import gradable

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets.classes.subsets import transductive, write_subset
from da_bench.datasets.downloads import cure, find, require

Photographs = Labelled[list[Path], Array]
GRADES = {"0", "1", "2", "3", "4"}


def build(request: Request) -> TaskFiles:
    if unknown := {request.source, request.target} - set(READERS):
        raise InputError(f"There is no retinopathy set {unknown.pop()!r}. Choose from: {', '.join(READERS)}.")
    require(request.root / request.source, request.root / request.target)
    source, target = (
        write_subset(data := READERS[name](request.root / name), np.arange(len(data)), request.scratch / part)
        for part, name in (("source", request.source), ("target", request.target))
    )
    return transductive(source, target, request.scratch)


def aptos(folder: Path) -> Photographs:
    """`train.csv` beside `train_images`. The competition's test images have no public grades."""
    return _pooled(folder, [_table(folder, "train.csv")])


def ddr(folder: Path) -> Photographs:
    """Three lists beside their folders. Grade 5 means ungradable."""
    splits = (_table(folder, f"DR_grading/{split}.txt") for split in ("train", "valid", "test"))
    return _pooled(folder, [gradable(split, codes=["5"]) for split in splits])


def deepdrid(folder: Path) -> Photographs:
    """The regular photographs, each with its own eye's grade. A file's name starts with its patient's number."""
    names = ("regular-fundus-training.csv", "regular-fundus-validation.csv", "Challenge1_labels.xlsx")
    return _pooled(folder, [_table(folder, name) for name in names], lambda file: file.stem.partition("_")[0])


def messidor2(folder: Path) -> Photographs:
    """The adjudicated grades that Google published. `messidor-2.csv` pairs the two eyes of each examination."""
    graded, examinations = _table(folder, "messidor_data.csv"), find(folder, "messidor-2.csv")
    if not (pairs := Table(examinations).rows(lambda row: len(row) == 2)):
        raise InputError(f"{examinations}: has no pairs of eyes. {cure(folder)}")
    left_eye = {Path(name).stem: Path(pair[0]).stem for pair in pairs for name in pair}
    return _pooled(folder, [graded], lambda file: left_eye.get(file.stem, file.stem))


READERS = {reader.__name__: reader for reader in (aptos, ddr, deepdrid, messidor2)}


def _table(folder: Path, name: str) -> Photographs:
    return labelled_files(Table(find(folder, name)))


def _pooled(folder: Path, parts: list[Photographs], patient: Callable[[Path], str] | None = None) -> Photographs:
    for part in parts:
        if odd := set(part.classes) - GRADES:
            raise InputError(f"{part.inputs.origin}: has the grade {min(odd)!r}. Grades run from 0 to 4.")
    files = [file for part in parts for file in part.inputs.items]
    inputs = Unlabelled(folder, list(map(str, files)), files, list(map(patient, files)) if patient else None)
    return with_classes(inputs, [part.classes[label] for part in parts for label in part.labels])
