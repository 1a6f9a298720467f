"""Suite files: which methods run on which tasks."""

from pathlib import Path
from typing import Any

from da_core import InputError
from da_core.settings import Settings, read_toml, validated
from pydantic import Field, NonNegativeInt

EMBEDDED = Path(__file__).parent / "suites"


class Benchmark(Settings):
    """One method on one data set: a run for each task, recipe and seed.

    `layout` names a module of `da_bench.datasets`, which gets `options`, and `path` below the data folder.
    `baseline` is the recipe that trains the source-only model and the ceiling. `settings` apply to all recipes, and
    `recipe_settings` to one.
    """

    dataset: str
    layout: str
    path: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    tasks: list[tuple[str, str]] = Field(min_length=1)
    method: str
    recipes: list[str] = Field(default=["default"], min_length=1)
    baseline: str = "default"
    ceiling: bool = True
    settings: dict[str, Any] = Field(default_factory=dict)
    recipe_settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1)


class Suite(Settings):
    name: str
    description: str = ""
    benchmarks: list[Benchmark] = Field(min_length=1)

    def narrowed(self, names: list[str]) -> "Suite":
        """The benchmarks whose method or data set is each of `names`."""
        kept = [item for item in self.benchmarks if set(names) <= {item.method, item.dataset}]
        if not kept:
            raise InputError(f"The suite {self.name} has nothing for {' with '.join(names)}. See `da-bench list`.")
        return self.model_copy(update={"benchmarks": kept})


def embedded_suites() -> list[str]:
    return sorted(file.stem for file in EMBEDDED.glob("*.toml"))


def load_suite(name: str) -> Suite:
    """An embedded suite by name, or a TOML file."""
    path = EMBEDDED / f"{name}.toml" if name in embedded_suites() else Path(name)
    if not path.is_file():
        raise InputError(f"{name} is neither a TOML file nor a suite. The suites are: {', '.join(embedded_suites())}.")
    return validated(Suite, {"name": path.stem, **read_toml(path)}, path)
