"""Finding the installed methods."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from da_core import InputError, Method

GROUP = "da_core.methods"


def method_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def load_method(name: str) -> Method:
    """The entry point names a module, an object, or a class that takes no arguments."""
    found = _entry_point(name).load()
    return found() if isinstance(found, type) else found


@cache
def package_of(name: str) -> str:
    return _entry_point(name).module.partition(".")[0]


def _entry_point(name: str) -> EntryPoint:
    if name not in (installed := entry_points(group=GROUP)).names:
        raise InputError(f"No method {name!r} is installed. There are: {', '.join(sorted(installed.names))}.")
    return installed[name]
