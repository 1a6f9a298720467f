"""A list where a recipe takes one value is an axis, and a block's axes span a grid."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import product, starmap
from typing import Any

from da_core import Options
from da_core.settings import SettingsError, merged, nested

from da_bench.methods import recipe_of
from da_bench.suites import Benchmark, flattened, summary


def grid(benchmark: Benchmark, recipe: str) -> Iterator[tuple[str, Benchmark]]:
    """Each point's name, and the block with its values. A block with no axis is one point without a name."""
    shared, own = _axes(benchmark, benchmark.settings, recipe), _own_axes(benchmark, recipe)
    for values in product(*(axes := shared | own).values()):
        point, by_recipe = dict(zip(axes, values, strict=True)), dict(benchmark.recipe_settings)
        for name in {recipe, benchmark.baseline} & set(by_recipe):
            first = {key: values[0] for key, values in _own_axes(benchmark, name).items()}
            by_recipe[name] = _with(by_recipe[name], {key: point[key] for key in own} if name == recipe else first)
        settings = _with(benchmark.settings, {key: point[key] for key in shared})
        yield summary(point), benchmark.model_copy(update={"settings": settings, "recipe_settings": by_recipe})


def _own_axes(benchmark: Benchmark, recipe: str) -> dict[str, list[Any]]:
    return _axes(benchmark, benchmark.recipe_settings.get(recipe, {}), recipe)


def _axes(benchmark: Benchmark, settings: Mapping[str, Any], recipe: str) -> dict[str, list[Any]]:
    """Some settings are lists themselves, which the recipe shows by taking them."""
    lists = {key: value for key, value in flattened(settings) if isinstance(value, list) and value}
    given = merged(benchmark.settings, benchmark.recipe_settings.get(recipe, {}))
    try:
        if lists:
            recipe_of(benchmark.method, Options(recipe=recipe, settings=given))
    except SettingsError as error:
        return {key: values for key, values in lists.items() if any(f"{k}.".startswith(f"{key}.") for k in error.keys)}
    return {}


def _with(settings: Mapping[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    return reduce(merged, starmap(nested, point.items()), dict(settings))
