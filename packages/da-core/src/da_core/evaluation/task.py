"""A kind of prediction: how its data is read, and how its answers are written and scored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from da_core.data import Array, Data, Labelled, Unlabelled, samples
from da_core.evaluation.classification import Predictions, class_scores
from da_core.evaluation.scores import Scores
from da_core.options import AnyPath
from da_core.storage.outputs import vacant_for_table


class Task(ABC):
    """Classes are below; olva has masks, and irg-sfod boxes. Answers are what a `Predictor` returns."""

    @abstractmethod
    def unlabelled(self, given: Data) -> Unlabelled[Any]: ...

    @abstractmethod
    def labelled(self, given: Data, splits: Sequence[str]) -> Labelled[Any, Any]:
        """Of data with splits, the first of `splits` that it has."""

    def target(self, given: Data) -> Unlabelled[Any]:
        """Data to adapt on, in an order that tells nothing of its labels."""
        return samples.in_content_order(self.unlabelled(given))

    def vacant(self, out: AnyPath, overwrite: bool, data: Unlabelled[Any]) -> Path:
        """`out`, if the answers for `data` may be written there."""
        return vacant_for_table(out, overwrite, data.origin)

    @abstractmethod
    def write(self, answers: Any, data: Unlabelled[Any], out: Path) -> None: ...

    @abstractmethod
    def score(self, answers: Any, truth: Labelled[Any, Any]) -> Scores: ...


class Classification(Task):
    """One class for each image, slide or row of embeddings."""

    def unlabelled(self, given: Data) -> Unlabelled[Any]:
        return samples.read_unlabelled(given)

    def labelled(self, given: Data, splits: Sequence[str]) -> Labelled[Any, Array]:
        return samples.read_labelled(given, splits)

    def write(self, answers: Predictions, data: Unlabelled[Any], out: Path) -> None:
        answers.write(out)

    def score(self, answers: Predictions, truth: Labelled[Any, Array]) -> Scores:
        return class_scores(answers, truth)
