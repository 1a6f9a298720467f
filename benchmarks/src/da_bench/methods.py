"""Finding the installed methods."""

from importlib.metadata import entry_points

from da_core import InputError, Method

GROUP = "da_core.methods"


def method_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


def load_method(name: str) -> Method:
    if name not in method_names():
        raise InputError(f"No method {name!r} is installed. There are: {', '.join(method_names())}.")
    return entry_points(group=GROUP)[name].load()
