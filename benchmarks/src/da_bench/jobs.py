"""The work of one run. Each function here is called in a worker process of its own."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from da_core import InputError, Options
from da_core.bootstrap import gain_interval
from da_core.models import StoredModel
from da_core.settings import merged

from da_bench.datasets import TaskFiles
from da_bench.memory import PeakMemory
from da_bench.methods import load_method
from da_bench.suite import Benchmark


@dataclass(frozen=True)
class Job:
    """`folder` is shared by the jobs of one task and seed."""

    suite: str
    benchmark: Benchmark
    task: str
    recipe: str
    seed: int
    device: str
    files: TaskFiles
    folder: Path

    @property
    def options(self) -> Options:
        settings = merged(self.benchmark.settings, self.benchmark.recipe_settings.get(self.recipe, {}))
        return Options(recipe=self.recipe, seed=self.seed, device=self.device, settings=settings)

    @property
    def source_model(self) -> Path:
        return self.folder / "source-only"

    @property
    def model(self) -> Path:
        return self.folder / "adapted" / self.recipe


@dataclass(frozen=True)
class Outcome:
    """`metrics` has the same leading names for every method; `metric` says what `source_only` and the rest measure."""

    metric: str
    verdict: str
    metrics: dict[str, float]


def run_baselines(job: Job) -> float | None:
    """Train the source-only model, and return the target-supervised ceiling."""
    method, options = load_method(job.benchmark.method), replace(job, recipe=job.benchmark.baseline).options
    method.train(job.files.source, job.source_model, options=options)
    ceilings = []
    for index, (labelled, held_out) in enumerate(job.files.supervised if job.benchmark.ceiling else []):
        method.train(labelled, model := job.folder / f"supervised-{index}", options=options)
        ceilings.append(method.evaluate(model, held_out, options=options).headline)
    return fmean(ceilings) if ceilings else None


def run_adaptation(job: Job, ceiling: float | None) -> Outcome:
    method, started = load_method(job.benchmark.method), time.perf_counter()
    with PeakMemory() as memory:
        start = job.source_model if method.SOURCE_FREE else job.files.source
        report = method.adapt(start, job.files.target, job.model, options=job.options)
    seconds = time.perf_counter() - started
    encoders = [
        StoredModel.load(model, job.benchmark.method).details.get("encoder") for model in (job.source_model, job.model)
    ]
    if encoders[0] != encoders[1]:
        raise InputError(f"The recipe {job.recipe} and the baseline use different encoders. Set `baseline` to match.")
    before, after = (
        method.evaluate(model, job.files.test, options=job.options) for model in (job.source_model, job.model)
    )
    low, high = gain_interval(before, after)
    metrics = {
        "source_only": before.headline,
        "adapted": after.headline,
        **({} if ceiling is None else {"supervised": ceiling}),
        "gain": after.headline - before.headline,
        "gain_low": low,
        "gain_high": high,
        "wall_seconds": seconds,
        "peak_memory_mb": memory.megabytes,
        **{f"before/{name}": value for name, value in before.metrics.items()},
        **{f"after/{name}": value for name, value in after.metrics.items()},
    }
    return Outcome(next(iter(after.metrics)), report.verdict, metrics)
