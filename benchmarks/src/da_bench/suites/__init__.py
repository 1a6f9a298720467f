"""Suite files: which methods run on which tasks."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from da_core import InputError
from da_core.settings import Settings, merged, read_toml, validated
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from da_bench.datasets import require_fit

EMBEDDED = Path(__file__).parent


class Needs(Settings):
    """What each step of a run may take, and what is reserved for it. `cpus` is its threads.

    `light` steps take about a second, so they share their processes, and run one to a core unless told otherwise.
    """

    cpus: PositiveInt | None = None
    gpus: NonNegativeFloat = 0
    memory_gb: PositiveFloat | None = None
    minutes: PositiveFloat | None = None
    light: bool = False

    @field_validator("gpus")
    @classmethod
    def _whole_or_part_of_one(cls, gpus: float) -> float:
        if gpus > 1 and gpus % 1:
            raise ValueError("give a whole number of GPUs, or a part of one")
        return gpus


class Benchmark(Settings):
    """One method on one data set: a run for each task, recipe and seed.

    `layout` is one of `da_bench.datasets.LAYOUTS`, which gets `options`, and `path` below the data folder.
    `baseline` is the recipe that trains the source-only model and the ceiling. `settings` apply to all recipes, and
    `recipe_settings` to one. Lists among them are swept, and `rule` chooses among the results without labels.
    `labels` are the numbers of target labels to learn from.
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
    labels: list[NonNegativeInt] = Field(default=[0], min_length=1)
    rule: str = Field(default="information", pattern="^(information|confidence|(evidence|check)/.+)$")
    needs: Needs = Needs()


class Suite(Settings):
    name: str
    description: str = ""
    benchmarks: list[Benchmark] = Field(min_length=1)

    def narrowed(self, names: Sequence[str]) -> Suite:
        """The benchmarks whose method or data set is each of `names`."""
        kept = [item for item in self.benchmarks if set(names) <= {item.method, item.dataset}]
        if not kept:
            known = ", ".join(sorted({name for item in self.benchmarks for name in (item.method, item.dataset)}))
            raise InputError(f"The suite {self.name} has nothing for {' with '.join(names)}. It has: {known}.")
        return self.model_copy(update={"benchmarks": kept})

    def changed(self, **values: Any) -> Suite:
        """With those of `values` that are given laid over every benchmark."""
        given = {key: value for key, value in values.items() if value is not None}
        blocks = [validated(Benchmark, merged(item.model_dump(), given), "the options") for item in self.benchmarks]
        return self.model_copy(update={"benchmarks": blocks})


def embedded_suites() -> list[str]:
    return sorted(file.stem for file in EMBEDDED.glob("*.toml"))


def suite_file(name: str) -> tuple[Path, dict[str, Any]]:
    """An embedded suite by name, or a TOML file; and its values as they were written."""
    path = EMBEDDED / f"{name}.toml" if name in embedded_suites() else Path(name)
    if not path.is_file():
        raise InputError(f"{name} is neither a TOML file nor a suite. The suites are: {', '.join(embedded_suites())}.")
    return path, {"name": path.stem, **read_toml(path)}


def load_suite(name: str, data: Path | None = None, only: Sequence[str] = ()) -> Suite:
    """`data` is needed by blocks that run on every family of domains there."""
    from da_bench.suites.families import by_family

    path, values = suite_file(name)
    if isinstance(blocks := values.get("benchmarks"), list):
        values["benchmarks"] = [
            _spelt_out(one, path.parent) for block in blocks for one in by_family(block, data, only)
        ]
    suite = validated(Suite, values, path)
    for number, benchmark in enumerate(suite.benchmarks):
        try:
            _require_sense(benchmark)
        except InputError as error:
            raise InputError(f"{path}: benchmarks.{number}: {error}") from error
    return suite.narrowed(only)


def own_suite(options: dict[str, Any]) -> Suite:
    """The suite of one task, given on the command line."""
    block = {key: value for key, value in options.items() if value}
    block["settings"] = settings = read_toml(block.pop("config")) if "config" in block else {}
    block = _spelt_out(block, Path())
    # A data set has one source-only model, and settings may change that model.
    block["dataset"] += f" ({summary(settings)})" if settings else ""
    return validated(Suite, {"name": "own", "benchmarks": [block]}, "the options")


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Nested values under dotted names."""
    for name, value in values.items():
        yield from flattened(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(f"{prefix}{name}", value)]


def summary(settings: Mapping[str, Any]) -> str:
    """By what a config says, since people edit one file to try another value."""
    text = ", ".join(f"{name}={value}" for name, value in sorted(flattened(settings)))
    return text if len(text) <= 80 else f"{text[:70]}… {hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _require_sense(benchmark: Benchmark) -> None:
    """Refuse what would otherwise be passed over in silence, and give results for other settings than were meant."""
    require_fit(benchmark.layout, benchmark.path, benchmark.options)
    if unused := sorted(set(benchmark.recipe_settings) - {*benchmark.recipes, benchmark.baseline}):
        raise InputError(f"recipe_settings.{unused[0]} is for none of its `recipes`. Correct or remove it.")


def _spelt_out(block: Any, folder: Path) -> Any:
    """A block that gives the paths `source`, `target` and perhaps `test`, as one of the layout `own`."""
    if not isinstance(block, dict) or "layout" in block or not {"source", "target"} & set(block):
        return block
    if not {"source", "target"} <= set(block):
        raise InputError(f"A task of your own needs both `source` and `target`. This one has: {', '.join(block)}.")
    given = {part: Path(str(block[part])).expanduser() for part in ("source", "target", "test") if part in block}
    paths = {part: Path(os.path.normpath(folder.resolve() / path)) for part, path in given.items()}
    for path in paths.values():
        if not path.exists():
            raise InputError(f"{path}: no such file or folder. Check the path.")
    # The domains are named by the part in which their paths differ.
    shared = Path(os.path.commonpath([paths["source"].parent, paths["target"].parent]))
    task = [paths[part].relative_to(shared).as_posix() for part in ("source", "target")]
    if (test := paths.get("test", paths["target"])) != paths["target"]:
        task[1] += f", tested on {test.relative_to(shared, walk_up=True).as_posix()}"
    rest = {key: value for key, value in block.items() if key not in paths}
    options = {part: str(path) for part, path in paths.items()}
    return {"dataset": shared.name or "own", "layout": "own", "tasks": [task], "options": options} | rest
