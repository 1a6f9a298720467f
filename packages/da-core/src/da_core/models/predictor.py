"""A model in memory."""

import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from da_core.data import Array, Unlabelled
from da_core.data.images import image_statistics
from da_core.errors import InputError
from da_core.evaluation.drift import Domain
from da_core.export import Graph
from da_core.storage.model_folder import State, StoredModel


@dataclass(frozen=True)
class History:
    """The domains that a model was trained or adapted on, and digests of the target samples whose labels it learned.

    `source` is the model that it was adapted from, while both are in memory.
    """

    domains: tuple[Domain, ...] = ()
    learned: frozenset[str] = frozenset()
    source: "Predictor | None" = None


class Predictor(ABC):
    """A dataclass of arrays and JSON values is stored and restored with no further code."""

    @abstractmethod
    def predict(self, data: Unlabelled[Any], device: str = "auto") -> Any:
        """The answers for `data`, in the form that the method's task writes and scores: `Predictions`, for classes."""

    def embed(self, data: Unlabelled[Any], device: str = "auto") -> Array:
        """One row a sample, in which like samples lie close. A source-free method must not change it by adapting."""
        return data.items if isinstance(data.items, np.ndarray) else image_statistics(data.items)

    def graph(self) -> Graph:
        """A classifier's `predict` and `embed` on a traced input, for `export`."""
        raise InputError("This kind of model cannot be written as an ONNX file. Use it with `predict`.")

    def state(self) -> State:
        """JSON details, and weights. Set the detail `holds_samples` if samples can be read back from the weights."""
        values = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        weights = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        return {name: value for name, value in values.items() if name not in weights}, weights

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        values = {**stored.details, **stored.weights}
        return cls(**{name: values[name] for name in inspect.signature(cls).parameters})

    @property
    def serves_source(self) -> bool:
        """False once adapting has made the model unfit for its source. `predict` then warns of such input too."""
        return True

    @property
    def history(self) -> History:
        return vars(self).get("_history", History())

    def remember(self, history: History) -> None:
        """For the workflow, which alone sees all the data."""
        vars(self)["_history"] = history
