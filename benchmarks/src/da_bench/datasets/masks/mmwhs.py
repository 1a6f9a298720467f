"""The 20 `mr` and 20 `ct` training scans of MM-WHS 2017, in the challenge's own NIfTI files, anywhere below `ROOT`.

Four scans of each modality are held out: those that PnP-AdaNet and SIFA test on. The other 16 train.
"""

from pathlib import Path

from da_core import InputError
from da_core.data.folders import find_files
from olva.io.nifti import SUFFIXES

from da_bench.datasets import Request, TaskFiles
from da_bench.datasets.downloads import cure

CASES = range(1001, 1021)
HELD_OUT = {"ct": (1003, 1008, 1014, 1019), "mr": (1007, 1009, 1018, 1019)}


def build(request: Request) -> TaskFiles:
    if unknown := {request.source, request.target} - set(HELD_OUT):
        raise InputError(f"MM-WHS has no modality {unknown.pop()!r}. It has: ct, mr.")
    source = _linked(request, "source", request.source, held_out=False)
    target = _linked(request, "target", request.target, held_out=False)
    test = _linked(request, "test", request.target, held_out=True)
    return TaskFiles(source, target, test, [(target, test)])


def _linked(request: Request, part: str, modality: str, *, held_out: bool) -> Path:
    files = {file.name.partition(".")[0]: file for file in find_files(request.root, SUFFIXES)}
    cases = [case for case in CASES if (case in HELD_OUT[modality]) == held_out]
    for kind in ("image", "label"):
        (folder := request.scratch / part / f"{kind}s").mkdir(parents=True)
        for name in (f"{modality}_train_{case}_{kind}" for case in cases):
            if name not in files:
                raise InputError(f"{request.root}: holds no {name}.nii.gz. {cure(request.root)}")
            (folder / files[name].name).symlink_to(files[name].resolve())
    return request.scratch / part
