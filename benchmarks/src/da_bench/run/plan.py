"""The runs that a suite asks for, and the refusal of those that cannot work."""

import os
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from da_core import InputError, Options
from da_core.evaluation.task import Classification
from da_core.storage.cache import fingerprint

from da_bench.datasets.downloads import require
from da_bench.methods import RIVALS, package_of, recipe_of, task_of
from da_bench.records import Name, budget
from da_bench.run.identity import code_version
from da_bench.suites import Benchmark, Suite, flattened
from da_bench.suites.sweeps import grid


@dataclass(frozen=True)
class Variant:
    """A recipe with the suite's settings. In a sweep it is one `point`, and `sweep` identifies the grid and rule."""

    recipe: str
    settings: dict[str, Any]
    point: str = ""
    sweep: str = ""

    @classmethod
    def all_of(cls, benchmark: Benchmark, recipe: str) -> list[Variant]:
        points = grid(benchmark, recipe)
        sweep = fingerprint(list(points), benchmark.rule) if any(points) else ""
        return [cls(recipe, settings, point, sweep) for point, settings in points.items()]


@dataclass(frozen=True)
class Run:
    """`plain` trains the source-only model. A sweep's points share it, or a worse start would earn a larger gain."""

    benchmark: Benchmark
    domains: tuple[str, str]
    own: Variant
    plain: Variant
    seed: int
    labels: int

    @property
    def name(self) -> Name:
        recipe = self.own.recipe + f" ({self.own.point})" * bool(self.own.point) + budget(self.labels)
        return Name(self.benchmark.dataset, "→".join(self.domains), self.benchmark.method, recipe)

    @property
    def tags(self) -> dict[str, str]:
        own, rule = self.own, self.benchmark.rule
        swept = {"swept": own.recipe, "point": own.point, "sweep": own.sweep, "rule": rule} if own.sweep else {}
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

    @property
    def starts_from_baseline(self) -> bool:
        """Whether the recipe would train that very model. Those of a rival differ only in how they adapt."""
        return self.own.settings == self.plain.settings and (
            self.own.recipe == self.plain.recipe or self.package == RIVALS
        )

    def described(self, variant: Variant) -> list[object]:
        """A recipe's part in an identity. An encoder or backbone in a timm folder counts by its weights."""
        names = [str(value) for _, value in sorted(flattened(variant.settings)) if value]
        networks: list[Path | None] = [Path(n) for n in names if os.path.isfile(f"{n}/config.json")]  # noqa: PTH113
        return [self.benchmark.method, variant.recipe, variant.settings, *(networks or [None])]

    def options(self, variant: Variant, device: str = "auto") -> Options:
        return Options(recipe=variant.recipe, seed=self.seed, device=device, settings=variant.settings)


def runs_of(suite: Suite) -> list[Run]:
    """Seed by seed, so that a suite that is cut short has every task in its table."""
    runs: dict[tuple[Name, int], Run] = {}
    for benchmark in suite.benchmarks:
        variants = [variant for recipe in benchmark.recipes for variant in Variant.all_of(benchmark, recipe)]
        plain = Variant.all_of(benchmark, benchmark.baseline)[0]
        for domains, seed, own, labels in product(benchmark.tasks, benchmark.seeds, variants, benchmark.labels):
            run = Run(benchmark, domains, own, plain, seed, labels)
            if runs.setdefault((run.name, seed), run) != run:
                raise InputError(f"Two blocks of the suite run {run.name}. Give each a `dataset` name of its own.")
    return sorted(runs.values(), key=lambda run: run.benchmark.seeds.index(run.seed))


def require_recipes(suite: Suite) -> None:
    """Refuse a method, recipe, setting or seed that does not exist."""
    pairs = ((run, variant) for run in runs_of(suite) for variant in (run.own, run.plain))
    wanted = {repr((run.benchmark.method, variant, run.seed, run.labels)): (run, variant) for run, variant in pairs}
    for run, variant in wanted.values():
        try:
            recipe_of(run.benchmark.method, run.options(variant))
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
