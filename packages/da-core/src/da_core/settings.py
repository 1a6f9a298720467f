"""Typed settings: a recipe's values, replaced by the user's."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from da_core.data.tables import read_text
from da_core.errors import InputError, reading
from da_core.options import Options

Share = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Base of all settings: immutable, and a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SettingsError(InputError):
    """`keys` are the dotted names of the wrong values."""

    keys: Sequence[str] = ()


def resolve[S: Settings](recipes: Mapping[str, S], options: Options, stages: Sequence[str] = ()) -> S:
    """The chosen recipe, with the values of `options.config` and then `options.settings` laid over it.

    `stages` are the settings that a recipe may lack: one stray key must not switch a whole stage on.
    """
    if options.recipe not in recipes:
        raise InputError(f"There is no recipe {options.recipe!r}. Choose one of: {', '.join(recipes)}.")
    recipe, origin = recipes[options.recipe], options.config or "settings"
    values = merged(recipe.model_dump(), read_toml(Path(options.config)) if options.config else {})
    values = merged(values, options.settings)
    for stage in stages:
        if values[stage] is not None and getattr(recipe, stage) is None:
            raise InputError(f"{origin}: the recipe {options.recipe} has no stage `{stage}`. Choose another --recipe.")
    return validated(type(recipe), values, origin)


def read_toml(path: Path) -> dict[str, Any]:
    with reading(path, "TOML", "Correct it."):
        return tomllib.loads(read_text(path))


def validated[S: Settings](kind: type[S], values: Mapping[str, Any], origin: object) -> S:
    """`values` as settings of the given kind, or an error that names `origin` and each wrong key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = (
            f"{_key(fault['loc'], values)}: "
            + ("no such setting here" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        )
        refusal = SettingsError(f"{origin}: {'; '.join(faults)}.")
        refusal.keys = [_key(fault["loc"], values) for fault in error.errors()]
        raise refusal from error


def _key(location: Sequence[int | str], values: Any) -> str:
    """The key as the user wrote it, without the names of union members that pydantic puts in."""
    written = []
    for position, part in enumerate(location):
        if part in (range(len(values)) if isinstance(values, list) else values if isinstance(values, Mapping) else ()):
            values = values[part]
        elif position < len(location) - 1:
            continue
        written.append(str(part))
    return ".".join(written)


def nested(key: str, value: Any) -> dict[str, Any]:
    """The tables that hold `value` under a dotted key."""
    first, _, rest = key.partition(".")
    return {first: nested(rest, value) if rest else value}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` applied, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_tables else value
    return result
