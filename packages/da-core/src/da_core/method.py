"""What a method offers to its command and to the harness, and the options that every verb takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Protocol

from cyclopts import Parameter

from da_core.errors import InputError
from da_core.evaluation.scores import Scores
from da_core.report import Report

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


class Method(Protocol):
    """A method's verbs: a module or a class, registered under the entry point group `da_core.methods`.

    It imports heavy libraries inside its functions, so that `--help` is instant.
    """

    SOURCE_FREE: bool
    """Whether `adapt` starts from a trained model instead of source data."""

    def train(self, source: AnyPath, out: AnyPath, *, options: Options = ...) -> None:
        """Write the source-only model folder."""

    def adapt(self, start: AnyPath, /, target: AnyPath, out: AnyPath, *, options: Options = ...) -> Report:
        """Write the adapted model folder, starting from source data or, if source-free, from a model.

        If it also takes the keyword `model`, the harness passes what `train` wrote with the same options.
        """

    def predict(self, model: AnyPath, data: AnyPath, /, out: AnyPath, *, options: Options = ...) -> None:
        """Write predictions for unlabelled data."""

    def evaluate(self, model: AnyPath, data: AnyPath, /, *, options: Options = ...) -> Scores:
        """Predict, then score. The only verb that reads target labels."""
