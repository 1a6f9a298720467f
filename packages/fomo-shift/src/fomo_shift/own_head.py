"""A head that the user brings: an ONNX file, or `module:function`. It takes float32 rows × columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.data import Array, Labelled
from da_core.data.tables import class_name
from da_core.errors import reading
from da_core.models.user_models import OnnxModel, imported, require_onnx
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, softmax


@dataclass(frozen=True)
class OwnHead:
    """`graph` is an ONNX model with its weights; a function has none, and must be named again to be imported."""

    name: str
    function: Callable[[Array], Any]
    graph: bytes | None = None
    logits: bool = False
    classes: tuple[str, ...] = ()

    def __call__(self, x: Array) -> Array:
        scores = self._scores(x)
        if scores.shape[1] > 1:
            return softmax(scores, axis=1) if self.logits else scores
        positive = expit(scores) if self.logits else scores
        return np.hstack([1 - positive, positive])

    def calibrated(self, x: Array) -> "OwnHead":
        """Settle on source rows its class names, and whether it answers in logits: one row may look like either."""
        scores, first = self._scores(x), self.function(np.array(x[:1], np.float32))[0]
        classes = tuple(map(class_name, first)) if isinstance(first, dict) else self.classes
        sums_to_one = scores.shape[1] == 1 or np.allclose(scores.sum(1), 1, atol=1e-2)
        return replace(
            self, classes=classes, logits=not (sums_to_one and scores.min() >= 0 and scores.max() <= 1 + 1e-5)
        )

    def _scores(self, x: Array) -> Array:
        try:
            answer = self.function(np.array(x, np.float32))
            answer = answer.numpy(force=True) if hasattr(answer, "numpy") else answer
            scores = np.asarray([list(row.values()) for row in answer] if isinstance(answer[0], dict) else answer)
        except Exception as error:  # the user's own code may raise anything
            raise InputError(f"{self.name}: failed on float32 rows of shape {x.shape}: {error}") from error
        if scores.dtype.kind != "f" or scores.ndim > 2 or len(scores) != len(x) or not np.isfinite(scores).all():
            raise InputError(f"{self.name}: must answer each row with finite probabilities or logits, not with labels.")
        return scores.reshape(len(x), -1)


def load_head(name: str) -> OwnHead:
    if name.lower().endswith(".onnx"):
        _require_onnx(name)
        import onnx

        with reading(Path(name), "an ONNX model"):
            return onnx_head(name, onnx.load(name).SerializeToString())
    if ":" not in name:
        raise InputError(f"The head {name!r} is not an .onnx file, module:function or none.")
    found = imported(name)
    return OwnHead(
        name, getattr(found, "predict_proba", found), classes=tuple(map(class_name, getattr(found, "classes_", ())))
    )


def onnx_head(name: str, graph: bytes) -> OwnHead:
    _require_onnx(name)
    return OwnHead(name, OnnxModel(graph, name), graph)


def column_names(
    name: str, probabilities: Array, given: Sequence[str], truth: Labelled[object, Array] | None, rows: Array
) -> tuple[str, ...]:
    """The class of each column: as given, else the source's classes in order, else its number.

    `probabilities` are for the source's `rows`. Source labels can show that the order is wrong.
    """
    count = probabilities.shape[1]
    names = tuple(map(class_name, given)) or (truth.classes if truth else tuple(map(str, range(count))))
    if len(set(names)) != count or len(names) != count:
        raise InputError(f"{name}: has {count} outputs for the classes {', '.join(names)}. Name each with --classes.")
    if truth and set(truth.classes) == set(names):
        confusion, labels = np.zeros((count, count)), np.array([names.index(known) for known in truth.classes])
        np.add.at(confusion, (probabilities.argmax(1), labels[truth.labels[rows]]), 1)
        columns, best = linear_sum_assignment(confusion, maximize=True)
        # Names that the user gave get the benefit of the doubt.
        if confusion[columns, best].sum() > confusion.trace() + bool(given) * len(rows) / 5:
            order = ",".join(names[index] for index in best)
            raise InputError(f"{name}: its outputs seem to be in the order {order}. Give the order with --classes.")
    return names


def _require_onnx(name: str) -> None:
    require_onnx(name, "fomo-shift", ("onnx", "onnxruntime"))
