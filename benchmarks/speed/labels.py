"""`pick` and `verify` on a large target, as commands."""

import csv
from functools import partial
from pathlib import Path

import numpy as np

from speed.cases import Case, Contest, command
from speed.fomo_shift import domains


def picking(folder: Path, small: bool) -> Contest:
    inputs = _adapted(folder, small)[0]
    return Contest(partial(command, "fomo-shift", "pick", *inputs, "--out", folder / "cases.csv", "--overwrite"))


def verifying(folder: Path, small: bool) -> Contest:
    import fomo_shift

    inputs, truth = _adapted(folder, small)
    fomo_shift.pick(*inputs, sheet := folder / "cases.csv")
    header, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines())
    with sheet.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *([name, truth[int(name)], *rest] for name, _, *rest in rows)])
    return Contest(partial(command, "fomo-shift", "verify", *inputs, "--labels", sheet))


def _adapted(folder: Path, small: bool) -> tuple[tuple[Path, Path], list[int]]:
    import fomo_shift

    source, target, classes, truth = domains(*((400, 24) if small else (100_000, 384)))
    np.save(file := folder / "target.npy", target)
    fomo_shift.adapt((source[:5000], classes[:5000]), file, folder / "model", options=fomo_shift.Options(recipe="mean"))
    return (folder / "model", file), truth.tolist()


CASES = [
    Case("labels/pick", "`pick` on 100,000 × 384", picking, seconds=5),
    Case("labels/verify", "`verify` on the same", verifying, seconds=5),
]
