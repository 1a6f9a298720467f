"""What a method supplies: a predictor, how to train it, and candidates for adapting it. `workflow` does the rest."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from da_core.data import Data, Labelled, Unlabelled
from da_core.data.splits import TRAINING
from da_core.evaluation.scores import Scores
from da_core.evaluation.task import Classification, Task
from da_core.labelling.sheets import Sheet
from da_core.models.predictor import Predictor
from da_core.options import AnyPath, Options
from da_core.report import Findings, without_secrets
from da_core.settings import Settings, resolve
from da_core.storage.model_folder import SOURCE_FOLDER, StoredModel, unpacking
from da_core.verdict import Candidate


class Method[P: Predictor](ABC):
    """One call of one verb. An instance may keep what its steps share, such as the source's embeddings."""

    task: Task = Classification()
    predictor: type[P]
    recipes: ClassVar[Mapping[str, Settings]] = {"default": Settings()}
    optional_stages: ClassVar[Sequence[str]] = ()
    """Settings that only some recipes have, and that a stray key must not switch on."""

    exported: ClassVar[str] = "model.onnx"
    """The name that a report suggests for the output of `export`."""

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

    def learn(self, model: P, source: Any, target: Unlabelled[Any], sheet: Sheet) -> Iterable[Candidate[Any]]:
        """The ways to learn from the target's labels in `sheet`, given the model that was chosen without them.

        This one serves any classifier.
        """
        from da_core.labelling.taught import taught

        yield taught(model, source, target, sheet, self.task, self.options)

    @cached_property
    def recipe(self) -> Any:
        return resolve(self.recipes, self.options, self.optional_stages)

    @property
    def falls_back(self) -> bool:
        """Whether a failed check rules a candidate out. The papers' recipes always apply their change."""
        return True

    @property
    def repeated(self) -> dict[str, str]:
        """What the report's commands need: the options that they must repeat, and how outputs are named."""
        needed = (field.name for field in fields(self.arguments) if "predict" in field.metadata["verbs"])
        words = [f"--{name}={value}" for name in needed if isinstance(value := getattr(self.arguments, name), str)]
        sheet = ".csv" * isinstance(self.task, Classification)
        return {"options": shlex.join(map(without_secrets, words)), "sheet": sheet, "exported": self.exported}

    def meet(self, model: AnyPath | Predictor) -> None:  # noqa: B027
        """Called before the recipe or any data is read, for a method in which the user's model bears on those."""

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

    def brought(self, model: Any, source: Any) -> P | None:
        """The user's own model, made ready to adapt with the help of the source. None leaves `model` to `load`."""
        return None

    def load_source_model(self, folder: Path) -> P | None:
        """The model that the one in `folder` was adapted from, if the folder holds it."""
        return self.load(folder / SOURCE_FOLDER) if (folder / SOURCE_FOLDER / "model.json").is_file() else None

    def export(self, model: Predictor, out: Path, check: Unlabelled[Any] | None) -> None:
        """Make the file or folder `out`, and raise unless it answers as `model` does. Then nothing is kept.

        This one serves any classifier that has a `graph`.
        """
        from da_core.export.classifier import export_classifier

        export_classifier(model, out, check)

    def evaluate(self, model: P, truth: Labelled[Any, Any]) -> Scores:
        return self.task.score(model.predict(truth.inputs, self.options.device), truth)
