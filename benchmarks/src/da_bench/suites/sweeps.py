"""A list where a recipe takes one value is an axis, and a block's axes span a grid."""

from functools import reduce
from itertools import product, starmap
from typing import Any

from da_core import Options
from da_core.settings import SettingsError, merged, nested

from da_bench.methods import recipe_of
from da_bench.suites import Benchmark, flattened, summary


def grid(benchmark: Benchmark, recipe: str) -> dict[str, dict[str, Any]]:
    """The recipe's settings at each point, by the point's name. With no axis, there is one point without a name."""
    given = merged(benchmark.settings, benchmark.recipe_settings.get(recipe, {}))
    axes = _axes(benchmark.method, recipe, given)
    points = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return {summary(point): reduce(merged, starmap(nested, point.items()), given) for point in points}


def _axes(method: str, recipe: str, given: dict[str, Any]) -> dict[str, list[Any]]:
    """Some settings are lists themselves, which the recipe shows by taking them."""
    lists = {key: value for key, value in flattened(given) if isinstance(value, list) and value}
    try:
        if lists:
            recipe_of(method, Options(recipe=recipe, settings=given))
    except SettingsError as error:
        return {key: values for key, values in lists.items() if any(f"{k}.".startswith(f"{key}.") for k in error.keys)}
    return {}
