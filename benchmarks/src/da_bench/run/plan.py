"""The runs that a suite asks for, and the refusal of those that cannot work."""

import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from da_core import InputError, Options
from da_core.evaluation.task import Classification
from da_core.settings import merged
from da_core.storage.cache import fingerprint

from da_bench.datasets.downloads import require
from da_bench.methods import package_of, recipe_of, task_of
from da_bench.records import Name, budget
from da_bench.run.identity import code_version
from da_bench.suites import Benchmark, Suite, flattened
from da_bench.suites.sweeps import grid


@dataclass(frozen=True)
class Run:
    benchmark: Benchmark
    domains: tuple[str, str]
    recipe: str
    seed: int
    labels: int = 0
    point: str = ""

    @property
    def name(self) -> Name:
        recipe = self.recipe + f" ({self.point})" * bool(self.point) + budget(self.labels)
        return Name(self.benchmark.dataset, "→".join(self.domains), self.benchmark.method, recipe)

    @property
    def tags(self) -> dict[str, str]:
        swept = {"swept": self.recipe, "point": self.point, "rule": self.benchmark.rule} if self.point else {}
        return {"baseline": self.benchmark.baseline} | swept | ({"labels": str(self.labels)} if self.labels else {})

    @property
    def package(self) -> str:
        return package_of(self.benchmark.method)

    @property
    def code(self) -> str:
        return code_version(self.package)

    @property
    def may_lack_labels(self) -> bool:
        return self.benchmark.layout == "own" and "test" not in self.benchmark.options

    def settings(self, recipe: str) -> dict[str, Any]:
        return merged(self.benchmark.settings, self.benchmark.recipe_settings.get(recipe, {}))

    def described(self, recipe: str) -> list[object]:
        """A recipe's part in an identity. An encoder or backbone in a timm folder counts by its weights."""
        settings = self.settings(recipe)
        names = [str(value) for _, value in sorted(flattened(settings)) if value]
        networks: list[Path | None] = [Path(n) for n in names if os.path.isfile(f"{n}/config.json")]  # noqa: PTH113
        return [self.benchmark.method, recipe, settings, *(networks or [None])]


def runs_of(suite: Suite) -> list[Run]:
    """Seed by seed, so that a suite that is cut short has every task in its table."""
    runs: dict[tuple[Name, int], Run] = {}
    for benchmark in suite.benchmarks:
        points = [(recipe, *point) for recipe in benchmark.recipes for point in grid(benchmark, recipe)]
        for domains, seed, (recipe, point, block), labels in product(
            benchmark.tasks, benchmark.seeds, points, benchmark.labels
        ):
            run = Run(block, domains, recipe, seed, labels, point)
            if runs.setdefault((run.name, seed), run) != run:
                raise InputError(f"Two blocks of the suite run {run.name}. Give each a `dataset` name of its own.")
    return sorted(runs.values(), key=lambda run: run.benchmark.seeds.index(run.seed))


def require_recipes(suite: Suite) -> None:
    """Refuse a method, recipe, setting or seed that does not exist."""
    wanted = {
        fingerprint(run.benchmark.method, recipe, run.seed, run.labels, str(run.settings(recipe))): (run, recipe)
        for run in runs_of(suite)
        for recipe in (run.recipe, run.benchmark.baseline)
    }
    for run, recipe in wanted.values():
        try:
            recipe_of(run.benchmark.method, Options(recipe=recipe, seed=run.seed, settings=run.settings(recipe)))
        except InputError as error:
            raise InputError(f"{run.benchmark.method} on {run.benchmark.dataset}: {error}") from error
        if run.labels and not isinstance(task_of(run.benchmark.method), Classification):
            raise InputError(f"{run.benchmark.method}: the harness can give `labels` only to a classifier.")


def check(suite: Suite, data: Path | None) -> None:
    """Refuse what cannot work, before anything trains."""
    require_recipes(suite)
    for benchmark in suite.benchmarks:
        if benchmark.path is None:
            continue
        if data is None:
            raise InputError(f"The suite {suite.name} reads {benchmark.path}. Give the folder that holds it as --data.")
        require(data / benchmark.path)
