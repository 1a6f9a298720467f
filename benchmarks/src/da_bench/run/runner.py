"""Running a suite: each run is a chain of steps, and steps with the same inputs are shared."""

import os
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from types import NoneType
from typing import Any

from da_core.report import read_report
from da_core.storage.cache import fingerprint
from da_core.storage.model_folder import versions

from da_bench.methods import load_method
from da_bench.records import Record, Result
from da_bench.run import jobs
from da_bench.run.identity import layouts_version, stamp
from da_bench.run.plan import Run, runs_of
from da_bench.run.steps import Done, StepError, Steps
from da_bench.run.tasks import Task, prepare
from da_bench.run.worker import LOG, PLAIN_STACK, TORCH_STACK, Call
from da_bench.suites import Suite


@dataclass
class Runner:
    """`finished` are the store's runs by identity. The steps' folders lie in `results/work`."""

    suite: Suite
    data: Path | None
    results: Path
    device: str
    steps: Steps
    finished: Mapping[str, Record]
    _stamps: dict[tuple[Path, ...], str] = field(default_factory=dict)

    def all(self, at_once: int) -> Generator[Record | Result]:
        """Each run as it ends: a `Record` if the store has it already."""
        with ThreadPoolExecutor(at_once) as pool:
            try:
                for future in as_completed([pool.submit(self._one, run) for run in runs_of(self.suite)]):
                    yield future.result()
            finally:
                self.steps.stop.set()
                pool.shutdown(cancel_futures=True)

    def _one(self, run: Run) -> Record | Result:
        benchmark, started = run.benchmark, time.time()
        params = {"recipe": run.own.recipe, "seed": run.seed, "data": benchmark.options, **run.own.settings}
        tags = {"identity": fingerprint(run.name, run.seed), "code_version": run.code} | run.tags
        if benchmark.layout == "own":
            tags["folder"] = os.path.commonpath([Path(benchmark.options[part]).parent for part in ("source", "target")])
        try:
            tags |= _identified(run, task := self._task(run))
            if tags["identity"] in self.finished:
                return self.finished[tags["identity"]]
            model, found, log = self._perform(run, task)
        except StepError as error:
            tags |= {"failure": str(error).splitlines()[-1][:1000], "failure_log": str(error.log)}
            return Result(Record(run.name, run.seed, tags), str(error), started, params)
        report = read_report(model)
        tags |= {"verdict": report.verdict, "reason": report.reason, "metric": found.metric, "note": found.note}
        tags |= {f"version.{package}": number for package, number in versions(benchmark.method).items()}
        record = Record(run.name, run.seed, {key: v for key, v in tags.items() if v}, found.metrics, found.draws)
        inputs = {"source": (run.domains[0], task.source), "target": (run.domains[1], task.target)}
        inputs |= {"test": (f"{run.domains[1]} (test)", task.test)} if found.metric else {}
        return Result(record, log, started, params, inputs, model)

    def _task(self, run: Run) -> Task:
        benchmark = run.benchmark
        root = (self.data / benchmark.path).resolve() if self.data and benchmark.path is not None else None
        places = [str(root), str(self.results)]  # a task holds absolute paths into both
        code = layouts_version(benchmark.layout, benchmark.options.get("layout", benchmark.layout))
        key = [benchmark.method, benchmark.layout, places, run.domains, benchmark.options, code]
        arguments = (benchmark.method, benchmark.layout, root, run.domains, benchmark.options, self.results)
        return self.steps.once(self._call(run, prepare, key, *arguments), Task, self._is_current).value

    def _is_current(self, task: Task) -> bool:
        if task.stamp is None:
            return False
        if self._stamps.get(origins := tuple(task.origins)) != task.stamp:
            self._stamps[origins] = stamp(origins, self.results)
        return self._stamps[origins] == task.stamp and task.source.path.exists()

    def _perform(self, run: Run, task: Task) -> tuple[Path, jobs.Comparison, str]:
        """The adapted model, its scores, and what `adapt` printed."""
        benchmark, method, once = run.benchmark, run.benchmark.method, self.steps.once
        options, own = run.options(run.own, self.device), [run.code, run.described(run.own), run.seed]
        plain, shared = run.options(run.plain, self.device), [run.code, run.described(run.plain), run.seed]

        baseline = task.source.path
        if not (baseline / "model.json").exists():
            call = self._call(run, jobs.train, [shared, task.source.digest], method, task.source.path, plain)
            baseline = once(call, NoneType).folder / jobs.MODEL

        key: list[object] = [own, shared, task.source.digest, task.target.digest]
        job = jobs.Adaptation(method, task.source.path, baseline, run.starts_from_baseline, task.target.path, options)
        test, optional = task.test.path, run.may_lack_labels
        if run.labels:
            key += [task.test.digest, run.labels]
            adapted: Done[Any] = once(self._call(run, jobs.teach, key, job, test, run.labels), str)
            test = adapted.folder / adapted.value
        else:
            adapted = once(self._call(run, jobs.adapt, key, job), NoneType)
        key += [task.test.digest, optional]

        models = [baseline, adapted.folder / jobs.MODEL]
        found = once(self._call(run, jobs.compare, key, method, models, test, optional, options), jobs.Comparison).value
        if run.own.sweep:
            call = self._call(run, jobs.judge, key, method, models[1], task.target.path, options)
            found.metrics.update(once(call, dict[str, float]).value)

        ceilings = [
            once(self._call(run, jobs.supervise, [shared, a.digest, b.digest], method, a.path, b.path, plain), float)
            for a, b in (task.supervised if benchmark.ceiling else [])
        ]
        found.metrics.update(wall_seconds=adapted.seconds, peak_memory_mb=adapted.megabytes)
        found.metrics.update({"supervised": fmean(fold.value for fold in ceilings)} if ceilings else {})
        return models[1], found, (adapted.folder / LOG).read_text("utf-8", "replace")

    def _call(self, run: Run, function: Callable[..., object], key: object, *arguments: object) -> Call:
        folder = self.results / "work" / function.__name__ / fingerprint(key)[:24]
        return Call(function, folder, arguments, run.benchmark.needs, run.package, self._preload)

    @cached_property
    def _preload(self) -> tuple[str, ...]:
        """A workflow names its method in a string when that method takes long to import."""
        named = {(load_method(item.method).method, item.needs.light) for item in self.suite.benchmarks}
        heavy = [(method.partition(":")[0], light) for method, light in named if isinstance(method, str)]
        # A light step would otherwise be charged for its worker's imports.
        return tuple(name for module, light in heavy for name in ((module, *PLAIN_STACK) if light else TORCH_STACK))


def _identified(run: Run, task: Task) -> dict[str, str]:
    """`setup` is the settings and the data. With the code it makes a `series`, and with a seed an `identity`.

    Stores keep `setup`, and a report averages only seeds that share it, so what goes into it must not change.
    """
    benchmark = run.benchmark
    folds = [[part.digest for part in pair] for pair in task.supervised if benchmark.ceiling]
    scoring = "if labelled" if run.may_lack_labels else folds
    setup = fingerprint(run.name, run.described(run.own), run.described(run.plain), task.digest, scoring)
    setup = fingerprint(setup, run.own.sweep) if run.own.sweep else setup
    series = fingerprint(setup, run.code)
    tags = {"setup": setup, "series": series, "identity": fingerprint(series, run.seed)}
    return tags | {"data_fingerprint": task.digest}
