"""A grader behind one interface: images in, probabilities out, whatever it answers with."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.data.arrays import as_array
from da_core.data.columns import heading
from da_core.data.images import Fit
from da_core.data.tables import class_name
from da_core.evaluation.grades import in_grade_order, severity
from da_core.models.user_models import answer_among
from scipy.special import expit, softmax

from gues.io.calling import Answers, Calling

RETINOPATHY = ("0", "1", "2", "3", "4")
GRADE_COLUMNS = ("label", "labels", "grade", "grades", "class", "prediction", "diagnosis", "level")
LEAST_PROBABILITY = 1e-6

type Ask = Callable[[Array], Any]


class AnswerError(InputError):
    """The grader was reached, but failed. One image may be to blame."""


class ServerError(InputError):
    """The grader was not reached."""


class BlackBox:
    """The first answer settles `classes` and the kind of `answers`: a later one alone could be ambiguous.

    `record` and `probe` tell this grader from others, and `fit` is how an image is brought to its size. One from
    `gues train` has `weights`, and may answer `on_files` by way of the embedding cache.
    """

    def __init__(
        self, name: str, ask: Ask, calling: Calling, record: Mapping[str, Any], network: Callable[[], Any] | None = None
    ) -> None:
        self.name, self.ask, self.calling, self.record, self.network = name, ask, calling, record, network
        self.classes, self.answers, self.weights = tuple(calling.classes), calling.answers, dict[str, Array]()
        self.fit: Fit = "content"
        self.probe: Mapping[str, Any] | None = None
        self.on_files: Callable[[list[Path]], Array] | None = None

    @property
    def grades(self) -> Array:
        """Each output's rank. Names that tell no order are taken as they come, and the evidence then decides."""
        order = in_grade_order(self.classes) or self.classes
        return np.array([order.index(name) for name in self.classes], float)

    def __call__(self, images: Array) -> Array:
        """uint8, N × H × W × 3, to N × C. A bare grade gets all the probability."""
        values = self._ask(images)
        kind = self._kind(values) if self.answers == "auto" else self.answers
        if kind == "grades":
            self.answers, self.classes = kind, self.classes or RETINOPATHY
            return np.eye(len(self.classes))[self._columns(values)]
        probabilities = self._probabilities(values, kind)
        classes = self.classes or tuple(map(str, range(probabilities.shape[1])))
        if probabilities.shape[1] != len(classes):
            raise InputError(f"{self.name}: has {probabilities.shape[1]} outputs, but {len(classes)} --classes.")
        self.answers, self.classes = kind, classes
        return probabilities

    def _ask(self, images: Array) -> Array:
        try:
            values = self._values(self.ask(images.copy()))  # a function may write to its input
        except InputError:
            raise
        except Exception as error:  # the user's own code may raise anything
            raise AnswerError(f"{self.name}: failed on uint8 images of shape {images.shape}: {error!r}") from error
        if values.ndim not in (1, 2) or len(values) != len(images) or not values.size:
            raise InputError(f"{self.name}: answered {len(images)} images with shape {values.shape}. Give a row each.")
        if values.dtype.kind == "f" and (np.isnan(values) | np.isposinf(values)).any():
            raise AnswerError(f"{self.name}: answered with NaN or infinity. Give probabilities, logits or grades.")
        return values.reshape(len(images), -1)

    def _values(self, answer: Any) -> Array:
        """An array from a tensor, from named outputs, or from a data frame or its records."""
        if isinstance(answer, Mapping):
            return self._values(answer[output_of(answer, self.name)])
        rows = answer.to_dict("records") if hasattr(answer, "columns") else answer
        if not (isinstance(rows, list) and rows and isinstance(rows[0], Mapping)):
            return as_array(rows)
        columns = {class_name(name): [row[name] for row in rows] for name in rows[0]}
        nested = any(np.ndim(value) or isinstance(value, Mapping) for value in rows[0].values())
        if nested or len(columns) == 1 or any(heading(name) in GRADE_COLUMNS for name in columns):
            return self._values(columns)
        self.classes = self.classes or tuple(columns)
        order = self.classes if set(columns) == set(self.classes) else columns
        return np.column_stack([columns[name] for name in order])

    def _kind(self, values: Array) -> Answers:
        if values.dtype.kind not in "fiub" or (values.shape[1] == 1 and (values == values.round()).all()):
            return "grades"
        if values.shape[1] > 1 and _are_shares(values):
            return "probabilities"
        if values.shape[1] > 1 and (values.min() < 0 or values.max() > 1):
            return "logits"
        raise InputError(
            f"{self.name}: its answer {values[0].astype(float).round(3).tolist()} could mean several things. "
            "Say which with --answers probabilities, logits or grades."
        )

    def _probabilities(self, values: Array, kind: Answers) -> Array:
        if values.dtype.kind not in "fiub":
            raise InputError(f"{self.name}: answered with {values[0].tolist()}, not with {kind}. Check --answers.")
        values = values.astype(float)
        if values.shape[1] == 1:
            positive = expit(values) if kind == "logits" else values
            values = np.hstack([1 - positive, positive])
        elif kind == "logits":
            values = softmax(values, axis=1)
        if not _are_shares(values):
            raise InputError(f"{self.name}: its probabilities do not add up to 1. Give one for each class.")
        return values / values.sum(1, keepdims=True)

    def _columns(self, values: Array) -> list[int]:
        if values.shape[1] > 1:
            raise InputError(f"{self.name}: answered each image with {values.shape[1]} values, not with one grade.")
        numbers = [int(name) for name in self.classes if name.isdecimal()]
        if self.calling.answers == "grades" and values.dtype.kind == "f":  # only when told: it may be a probability
            values = values.round().clip(min(numbers, default=0), max(numbers, default=len(self.classes) - 1))
        columns = {} if numbers else {str(index): index for index in range(len(self.classes))}
        columns |= {name: index for index, name in enumerate(self.classes)}
        names = [class_name(int(value) if isinstance(value, bool) else value) for value in values[:, 0].tolist()]
        names = [name if name in columns or severity(name) is None else str(severity(name)) for name in names]
        if strangers := sorted(set(names) - set(columns)):
            raise InputError(
                f"{self.name}: answered {strangers[0]!r}, but its classes are {', '.join(self.classes)}. "
                "Name them all with --classes, or say what it answers with --answers."
            )
        return [columns[name] for name in names]


def output_of(outputs: Mapping[str, Any], origin: str) -> str:
    """The output that holds the answer. A single number beside a grade is only a confidence."""
    grades = [name for name in outputs if heading(name) in GRADE_COLUMNS]
    rows = [name for name, values in outputs.items() if np.ndim(values[0]) or isinstance(values[0], Mapping)]
    return answer_among([*dict.fromkeys(grades + rows)] if grades else list(outputs), origin)


def _are_shares(values: Array) -> bool:
    """Rows that add up to 1 or to 100, give or take their rounding."""
    sums = values.sum(1)
    return bool(values.min() >= 0) and any(np.allclose(sums, whole, rtol=0.03) for whole in (1, 100))
