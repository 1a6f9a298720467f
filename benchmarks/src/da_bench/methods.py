"""Finding the installed methods."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from da_core import DEFAULTS, InputError, Options, Workflow
from da_core.evaluation.task import Task
from da_core.settings import Settings

GROUP, RIVALS = "da_core.methods", "da_bench.rivals"


def method_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def load_method(name: str) -> Workflow:
    outdated = f"The method {name} does not fit this da-core. The changelog says how to upgrade a plug-in."
    try:
        found = _entry_point(name).load()
    except ImportError as error:
        raise InputError(f"{outdated} It cannot be imported: {error}") from error
    if not isinstance(found, Workflow):
        raise InputError(f"{outdated} Its entry point must name a `da_core.Workflow`.")
    return found


def task_of(name: str) -> Task:
    """How a method reads its data."""
    with load_method(name).job("predict", DEFAULTS, {}) as method:
        return method.task


def recipe_of(name: str, options: Options) -> Settings:
    """Raises for a recipe or a setting that the method lacks."""
    with load_method(name).job("adapt", options, {}) as method:
        return method.recipe


@cache
def package_of(name: str) -> str:
    module = _entry_point(name).module
    return module if module == RIVALS else module.partition(".")[0]


def _entry_point(name: str) -> EntryPoint:
    if name not in (installed := entry_points(group=GROUP)).names:
        raise InputError(f"No method {name!r} is installed. There are: {', '.join(sorted(installed.names))}.")
    return installed[name]
