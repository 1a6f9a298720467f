"""Starting each command, and running a finished suite again."""

from functools import partial
from pathlib import Path

import numpy as np

from speed.cases import Case, Contest, command
from speed.fomo_shift import domains

SUITE = """
[[benchmarks]]
dataset = "blobs"
layout = "classes"
path = "."
tasks = [["home", "away"]]
method = "fomo-shift"
recipes = {recipes}
seeds = {seeds}
ceiling = false
"""


def start(folder: Path, small: bool) -> Contest:
    commands = ["da-bench", *([] if small else ["fomo-shift", "gues", "irg-sfod", "noisy-unida", "olva"])]
    tries = ((0, "--help"), (2, "predict"))
    return Contest([partial(command, name, word, status=status) for name in commands for status, word in tries])


def again(folder: Path, small: bool) -> Contest:
    source, target, *labels = domains(*((100, 8) if small else (2000, 384)))
    for name, x, y in zip(("home", "away"), (source, target), labels, strict=True):
        np.savez(folder / name, x=x, y=y)
    recipes, seeds = (["mean"], [0]) if small else (["default", "mean"], [0, 1])
    (suite := folder / "blobs.toml").write_text(SUITE.format(recipes=recipes, seeds=seeds), "utf-8")
    run = partial(command, "da-bench", "run", suite, "--data", folder, "--results", folder / "results")
    run()
    return Contest(run)


CASES = [
    Case("harness/start", "`--help` or a usage error: the slowest of all commands", start, seconds=0.5),
    Case("harness/again", "a finished suite of four runs, run again", again, seconds=10),
]
