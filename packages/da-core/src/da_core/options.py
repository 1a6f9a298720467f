"""The options that every verb takes, and how a method declares options of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from da_core.errors import InputError

AnyPath = Path | str


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    """The options common to every verb.

    Parameters
    ----------
    recipe
        For train and adapt: the named set of stages and settings.
    config
        For train and adapt: a TOML file whose values replace the recipe's.
    seed
        The seed of every random choice.
    device
        auto, cpu, cuda, cuda:N or mps.
    overwrite
        Replace the output if it exists.
    settings
        Like `config`, from Python; applied after it.
    """

    recipe: str = "default"
    config: Path | None = None
    seed: int = 0
    device: str = "auto"
    overwrite: bool = False
    settings: Annotated[Mapping[str, Any], Parameter(parse=False)] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise InputError(f"The seed must lie between 0 and {2**32 - 1}, not {self.seed}.")


DEFAULTS = Options()


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """A method's own options. Each field of a subclass is declared with `argument`."""


def argument(verbs: str, about: str, default: Any = None, setting: str | None = None) -> Any:
    """An option of the space-separated `verbs`, and its help. With `setting`, its value replaces that dotted key's.

    What `predict` needs to open a model, the other verbs that open one take too.
    """
    takers = verbs.replace("predict", "predict pick verify export").split()
    return field(default=default, metadata={"verbs": takers, "help": about, "setting": setting})
