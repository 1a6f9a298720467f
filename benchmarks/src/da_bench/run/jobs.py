"""The steps of a run. Each is called in a worker process, with a folder of its own that an interrupted try may share.

This file is part of every run's identity: a change here makes all runs new.
"""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from da_core import InputError, Options
from da_core.evaluation.bootstrap import gain_draws, interval
from da_core.storage.model_folder import read_details

from da_bench.methods import load_method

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


def adapt(folder: Path, name: str, source: Path, baseline: Path, reuse: bool, target: Path, options: Options) -> None:
    """With `reuse`, the baseline was trained with these very options, so the method may start from it."""
    method, out = load_method(name), folder / MODEL
    # A stream continues from the state in its folder. A report there means that the last try had all but ended.
    if (out / "report.json").exists():
        shutil.rmtree(out)
    if method.SOURCE_FREE:
        method.adapt(baseline, target, out, options=options)
    else:
        method.adapt(source, target, out, model=baseline if reuse else None, options=options)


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
