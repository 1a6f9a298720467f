"""The steps of a run. Each is called in a worker process, with a folder of its own that an interrupted try may share.

This file is part of every run's identity: a change here makes all runs new.
"""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from da_core import InputError, Options
from da_core.evaluation.bootstrap import gain_draws, interval
from da_core.evaluation.task import Classification
from da_core.storage.model_folder import read_details

from da_bench.datasets.classes.subsets import write_subset
from da_bench.methods import load_method, task_of

MODEL = "model"


@dataclass(frozen=True)
class Comparison:
    """`metric` says what `source_only` and the rest measure, and `draws` are the bootstrap's gains.

    Where the target has no labels, there is only a `note` that says so.
    """

    metric: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    draws: list[float] = field(default_factory=list)
    note: str = ""


def train(folder: Path, name: str, labelled: Path, options: Options) -> None:
    shutil.rmtree(folder / MODEL, ignore_errors=True)
    load_method(name).train(labelled, folder / MODEL, options=options)


def supervise(folder: Path, name: str, labelled: Path, held_out: Path, options: Options) -> float:
    """One fold of the target-supervised ceiling."""
    train(folder, name, labelled, options)
    score = load_method(name).evaluate(folder / MODEL, held_out, options=options).headline
    shutil.rmtree(folder / MODEL)
    return score


@dataclass(frozen=True)
class Adaptation:
    """With `reuse`, the baseline was trained with these very options, so the method may start from it."""

    method: str
    source: Path
    baseline: Path
    reuse: bool
    target: Path
    options: Options


def adapt(folder: Path, job: Adaptation, labels: Mapping[str, str] | None = None) -> None:
    method, out = load_method(job.method), folder / MODEL
    # A stream continues from the state in its folder. A report there means that the last try had all but ended.
    if (out / "report.json").exists():
        shutil.rmtree(out)
    if method.SOURCE_FREE:
        method.adapt(job.baseline, job.target, out, labels=labels, options=job.options)
    else:
        start = job.baseline if job.reuse else None
        method.adapt(job.source, job.target, out, model=start, labels=labels, options=job.options)


def teach(folder: Path, job: Adaptation, test: Path, count: int) -> str:
    """`adapt` with some true labels. Gives the other cases, to score on.

    `pick` chooses them for the source-only model, so that all recipes get the same ones.
    """
    if test != job.target:
        raise InputError("`labels` come from the target, so they need a task that is scored on its target.")
    picked = load_method(job.method).pick(job.baseline, test, count=count, purpose="learn", options=job.options)
    truth = task_of(job.method).labelled(test, ())
    if 2 * count > len(truth):
        raise InputError(
            f"{count} labels would leave too few of the target's {len(truth)} to score on. Give half at most."
        )
    given = np.isin(truth.inputs.ids, picked)
    adapt(
        folder, job, {truth.inputs.ids[row]: truth.classes[truth.labels[row]] for row in np.flatnonzero(given).tolist()}
    )
    shutil.rmtree(folder / "rest", ignore_errors=True)
    return write_subset(truth, np.flatnonzero(~given), folder / "rest").name


def judge(folder: Path, name: str, model: Path, target: Path, options: Options) -> dict[str, float]:
    """What each label-free rule makes of a classifier's answers on the target."""
    if not isinstance(task_of(name), Classification):
        return {}
    from da_bench.selection import RULES

    probabilities = load_method(name).predict(model, target, options=options).probabilities
    return {f"rule/{rule}": score(probabilities) for rule, score in RULES.items()}


def compare(folder: Path, name: str, models: list[Path], test: Path, optional: bool, options: Options) -> Comparison:
    """Score the source-only and the adapted model. With `optional`, `test` may turn out to have no labels."""
    method = load_method(name)
    encoders = [read_details(model, name).get("encoder") for model in models]
    if encoders[0] != encoders[1]:
        raise InputError(f"The recipe {options.recipe} and its baseline use different encoders. Set `baseline`.")
    try:
        before = method.evaluate(models[0], test, options=options)
    except InputError as error:
        if optional:
            return Comparison(note=f"Not scored: {error}")
        raise
    after = method.evaluate(models[1], test, options=options)
    low, high = interval(draws := gain_draws(before, after))
    metrics = {
        "source_only": before.headline,
        "adapted": after.headline,
        "gain": after.headline - before.headline,
        "gain_low": low,
        "gain_high": high,
        **{f"before/{key}": value for key, value in before.metrics.items()},
        **{f"after/{key}": value for key, value in after.metrics.items()},
    }
    return Comparison(next(iter(after.metrics)), {key: float(v) for key, v in metrics.items()}, draws.tolist())
