"""What a method supplies: a predictor, how to train it, and candidates for adapting it. `workflow` does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from da_core.data import Data, Labelled, Unlabelled
from da_core.data.splits import TRAINING
from da_core.evaluation.scores import Scores
from da_core.evaluation.task import Classification, Task
from da_core.options import AnyPath, Options
from da_core.report import Findings
from da_core.settings import Settings, resolve
from da_core.storage.model_folder import SOURCE_FOLDER, State, StoredModel, unpacking
from da_core.verdict import Candidate


class Predictor(ABC):
    """A model in memory. A dataclass of arrays and JSON values is stored and restored with no further code."""

    @abstractmethod
    def predict(self, data: Unlabelled[Any], device: str = "auto") -> Any:
        """The answers for `data`, in the form that the method's task writes and scores: `Predictions`, for classes."""

    def state(self) -> State:
        """JSON details, and weights. Set the detail `holds_samples` if samples can be read back from the weights."""
        weights = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {name: value for name, value in vars(self).items() if name not in weights}, weights

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        details = {name: value for name, value in stored.details.items() if name != "settings"}
        return cls(**details, **stored.weights)


class Method[P: Predictor](ABC):
    """One call of one verb. An instance may keep what its steps share, such as the source's embeddings."""

    task: ClassVar[Task] = Classification()
    predictor: type[P]
    recipes: ClassVar[Mapping[str, Settings]] = {"default": Settings()}
    optional_stages: ClassVar[Sequence[str]] = ()
    """Settings that only some recipes have, and that a stray key must not switch on."""

    def __init__(self, name: str, options: Options, arguments: Any) -> None:
        self.name, self.options, self.arguments, self.findings = name, options, arguments, Findings()
        self.resources = ExitStack()  # held until the verb ends: scratch files, checkpoints, a worker

    @abstractmethod
    def train(self, source: Any) -> P:
        """The source-only model, from what `read_source` gave."""

    @abstractmethod
    def candidates(self, model: P, source: Any, target: Unlabelled[Any]) -> Iterable[Candidate[P]]:
        """The ways to adapt `model`, the boldest last. `source` is None for a source-free method.

        Leave `model` as it is: it is the fallback. Put evidence and figures in `self.findings`.
        """

    @cached_property
    def recipe(self) -> Any:
        return resolve(self.recipes, self.options, self.optional_stages)

    @property
    def falls_back(self) -> bool:
        """Whether a failed check rules a candidate out. The papers' recipes always apply their change."""
        return True

    def read_source(self, source: Data) -> Any:
        return self.task.labelled(source, TRAINING)

    def read_target(self, target: Data) -> Unlabelled[Any]:
        """Called after `read_source` and before `train`, so that a bad target is refused early."""
        return self.task.target(target)

    def load(self, model: AnyPath) -> P:
        """What the user named as a model. A method that also takes other people's models extends this."""
        stored = StoredModel.load(model, self.name)
        with unpacking(model):
            return self.predictor.restore(stored)

    def load_source_model(self, folder: Path) -> P | None:
        """The model that the one in `folder` was adapted from, if the folder holds it."""
        return self.load(folder / SOURCE_FOLDER) if (folder / SOURCE_FOLDER / "model.json").is_file() else None

    def evaluate(self, model: P, truth: Labelled[Any, Any]) -> Scores:
        return self.task.score(model.predict(truth.inputs, self.options.device), truth)
