"""Logging to MLflow, starting each command, and running a finished suite again."""

import subprocess
import sysconfig
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np

from da_bench.speed.cases import Case, Contest
from da_bench.speed.fomo_shift import domains
from da_bench.store import Store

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


def logging(folder: Path, small: bool) -> Contest:
    """Into SQLite. The answer is a run, and two runs agree if MLflow gives back the same curves."""
    from da_bench.tracking import Tracker, log_metrics

    tracker, names = Tracker.open(Store(folder), "logging", upload_reports=False), [f"curve/{n}" for n in range(10)]
    client, points = (
        tracker.client,
        [(name, step, 1 / (step + 1)) for name in names for step in range(3 if small else 1000)],
    )

    def ours() -> str:
        log_metrics(client, run := client.create_run(tracker.experiment).info.run_id, points)
        return run

    def theirs() -> str:
        run = client.create_run(tracker.experiment).info.run_id
        for name, step, value in points:
            client.log_metric(run, name, value, step=step)
        return run

    def stored(run: str) -> list[tuple[str, int, float]]:
        return sorted((m.key, m.step, m.value) for name in names for m in client.get_metric_history(run, name))

    return Contest(ours, {"`log_metric` in a loop": theirs}, lambda a, b: stored(a) == stored(b) == points)


def start(folder: Path, small: bool) -> Contest:
    commands = ["da-bench", *([] if small else sorted(entry_points(group="da_core.methods").names))]
    tries = ((0, "--help"), (2, "predict"))
    return Contest([partial(_run, status, command, word) for command in commands for status, word in tries])


def again(folder: Path, small: bool) -> Contest:
    source, target, *labels = domains(*((100, 8) if small else (2000, 384)))
    for name, x, y in zip(("home", "away"), (source, target), labels, strict=True):
        np.savez(folder / name, x=x, y=y)
    recipes, seeds = (["mean"], [0]) if small else (["default", "mean"], [0, 1])
    (suite := folder / "blobs.toml").write_text(SUITE.format(recipes=recipes, seeds=seeds), "utf-8")
    run = partial(_run, 0, "da-bench", "run", suite, "--data", folder, "--results", folder / "results")
    run()
    return Contest(run)


def _run(status: int, command: str, *words: str | Path) -> None:
    done = subprocess.run([Path(sysconfig.get_path("scripts"), command), *words], capture_output=True, text=True)
    if done.returncode != status:
        raise ChildProcessError(f"{command} ended with status {done.returncode}: {done.stderr}")


CASES = [
    Case("harness/logging", "logging 10,000 metric points", logging, ratio=20),
    Case("harness/start", "`--help` or a usage error: the slowest of all commands", start, seconds=0.5),
    Case("harness/again", "a finished suite of four runs, run again", again, seconds=10),
]
