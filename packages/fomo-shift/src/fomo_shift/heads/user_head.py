"""A head that the user brings: an ONNX file, or `module:function`. It takes float32 rows × columns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.data import Array, Labelled
from da_core.data.arrays import as_array, is_path
from da_core.data.tables import class_name
from da_core.errors import reading
from da_core.export import Traced
from da_core.models.array_api import is_traced, namespace, softmax
from da_core.models.user_models import OnnxModel, answer_among, imported, made, require_onnx
from da_core.storage.model_folder import State

PROBES, TOLERANCE = 64, 0.01


@dataclass(frozen=True)
class UserHead:
    """`graph` is an ONNX model with its weights. A function has none, and must be named again to be imported.

    `behaviour` holds made-up rows and a function's answers to them, by which it is known again.
    With `bag`, the rows are one slide's tiles, and have one answer.
    `pipeline` is scikit-learn's, as skops stores it, for rows with these `columns`.
    """

    name: str
    function: Callable[[Array], Any] | None
    graph: bytes | None = None
    logits: bool = False
    classes: tuple[str, ...] = ()
    behaviour: Mapping[str, Array] = field(default_factory=dict)
    bag: bool = False
    pipeline: bytes | None = None
    columns: tuple[str, ...] = ()

    def __call__(self, x: Array) -> Array:
        scores, xp = self._traced_scores(x) if is_traced(x) else self._scores(x), namespace(x)
        if scores.shape[1] == 1:
            scores = xp.concat([0 * scores if self.logits else 1 - scores, scores], axis=1)
        return softmax(scores) if self.logits else scores

    def calibrated(self, x: Array, *more: Array) -> "UserHead":
        """Settle on source rows its class names, and whether it answers in logits: one row may look like either."""
        scores = np.vstack([self._scores(part) for part in (x, *more)])
        sums_to_one = scores.shape[1] == 1 or np.allclose(scores.sum(1), 1, atol=1e-2)
        logits = not (sums_to_one and scores.min() >= 0 and scores.max() <= 1 + 1e-5)
        return replace(self, classes=self._names(x), logits=logits, behaviour={} if self.graph else self._probed(x))

    def state(self) -> State:
        details = {"name": Path(self.name).name, "logits": self.logits, "classes": self.classes, "bag": self.bag}
        if self.graph:
            return details | {"kind": "onnx"}, {"graph": np.frombuffer(self.graph, np.uint8)}
        if self.pipeline:
            arrays = {"pipeline": np.frombuffer(self.pipeline, np.uint8)}
            return details | {"kind": "pipeline", "columns": self.columns}, arrays
        return details | {"kind": "function"}, self.behaviour

    @staticmethod
    def restore(details: Mapping[str, Any], arrays: Mapping[str, Array]) -> "UserHead":
        name, logits, classes = details["name"], details["logits"], tuple(details.get("classes", ()))
        bag = details.get("bag", False)
        if "graph" in arrays:
            return replace(onnx_head(name, arrays["graph"].tobytes()), logits=logits, bag=bag)
        if "pipeline" in arrays:
            from skops.io import loads

            data, columns = arrays["pipeline"].tobytes(), tuple(details["columns"])
            return replace(head_of(loads(data), name, columns), logits=logits, pipeline=data, columns=columns)
        return UserHead(name, None, None, logits, classes, arrays, bag)

    def imported_again(self, given: Any, columns: Sequence[str]) -> "UserHead":
        if (name := name_of(given)) != self.name:
            raise InputError(f"The model was adapted for the head {self.name}, not {name}. Name that, or adapt again.")
        head = replace(load_head(given, columns), logits=self.logits, behaviour=self.behaviour, bag=self.bag)
        if self.behaviour:  # format 1 kept none
            probes, then = self.behaviour["probes"], self.behaviour["answers"]
            now = head._scores(probes)
            alike = now.shape == then.shape and np.abs(now - then).max() <= self.behaviour["tolerance"]
            if not alike or head._names(probes) != self.classes:
                raise InputError(f"{name}: has changed since the model was adapted. Restore it, or adapt again.")
        return replace(head, classes=self.classes)

    def _probed(self, x: Array) -> dict[str, Array]:
        """The probes lie in the range of the rows `x`, and are none of them. A head may vary, as with dropout."""
        x = np.asarray(x, np.float32)
        probes = np.random.default_rng(0).normal(x.mean(0), x.std(0), (PROBES, x.shape[1])).astype(np.float32)
        probes = probes.clip(x.min(0), x.max(0))
        answers, again = self._scores(probes), self._scores(probes)
        tolerance = TOLERANCE * np.abs(answers).max() + 3 * np.abs(again - answers).max()
        return {"probes": probes, "answers": answers, "tolerance": np.array(tolerance)}

    def _names(self, x: Array) -> tuple[str, ...]:
        first = None if self.bag else self._answer(x[:1])[0]
        return tuple(map(class_name, first)) if isinstance(first, dict) else self.classes

    def _answer(self, x: Array) -> Array:
        if self.function is None:
            raise InputError(
                f"This model's head is the function {self.name}. It is imported only if named: add --head."
            )
        try:
            answer = self.function(np.array(x, np.float32))
            answer = answer[0] if self.bag and isinstance(answer, tuple) else answer
            return as_array(answer[answer_among(list(answer), self.name)] if isinstance(answer, Mapping) else answer)
        except Exception as error:  # the user's own code may raise anything
            raise InputError(f"{self.name}: failed on float32 rows of shape {x.shape}: {error}") from error

    def _traced_scores(self, x: Traced) -> Traced:
        if not self.graph:
            raise InputError(
                f"The head {self.name} is a Python function, which an ONNX file cannot hold. "
                "Convert it to ONNX, and adapt with --head FILE.onnx."
            )
        import onnx
        from da_core.export.tracing import through_onnx

        xp, outputs = namespace(x), self._scores(np.ones((1, x.shape[1]))).shape[1]
        return xp.astype(xp.reshape(through_onnx(onnx.load_from_string(self.graph), x), (-1, outputs)), xp.float32)

    def _scores(self, x: Array) -> Array:
        scores, count = self._answer(x), 1 if self.bag else len(x)
        if self.bag and scores.ndim > 1 and scores.size != scores.shape[-1]:
            raise InputError(f"{self.name}: must give one answer for all of a slide's tiles, not {scores.shape}.")
        if self.bag:
            scores = scores.reshape(1, -1)
        if scores.ndim == 1 and all(isinstance(row, dict) and len(row) == len(scores[0]) for row in scores):
            scores = np.array([list(row.values()) for row in scores])
        in_rows = scores.ndim in (1, 2) and len(scores) == count
        if not (in_rows and scores.dtype.kind == "f" and np.isfinite(scores).all()):
            raise InputError(f"{self.name}: must answer each row with finite probabilities or logits, not with labels.")
        return scores.reshape(count, -1).astype(np.promote_types(scores.dtype, np.float32))


def name_of(given: Any) -> str:
    return str(given) if is_path(given) else getattr(given, "__name__", type(given).__name__)


def load_head(given: Any, columns: Sequence[str] = ()) -> UserHead:
    """`given` is a name or, from Python, the head itself. `columns` are the names of the rows' columns."""
    name = name_of(given)
    if not is_path(given):
        return head_of(given, name, columns)
    if name.lower().endswith(".onnx"):
        return onnx_head(name, Path(name))
    if ":" not in name:
        raise InputError(f"The head {name!r} is not an .onnx file, module:function or none.")
    return head_of(made(imported(name)), name, columns)


def head_of(found: Any, name: str, columns: Sequence[str]) -> UserHead:
    """A pipeline that was fitted on named columns gets them by name."""
    classes = tuple(map(class_name, getattr(found, "classes_", ())))
    function, wanted = getattr(found, "predict_proba", found), list(getattr(found, "feature_names_in_", ()))
    if not wanted:
        return UserHead(name, function, classes=classes)
    if columns and (missing := sorted(set(wanted) - set(columns))):
        raise InputError(f"{name}: needs the column {missing[0]!r}, which the data lacks. Add it.")
    import pandas as pd

    return UserHead(name, lambda x: function(pd.DataFrame(x, columns=list(columns or wanted))[wanted]), classes=classes)


def onnx_head(name: str, graph: Path | bytes) -> UserHead:
    """A file's graph is cut down to the output that holds its scores. In a stored graph, the first such counts."""
    require_onnx(name, "fomo-shift", ("onnx", "onnxruntime"))
    import onnx

    with reading(graph, "an ONNX model") if isinstance(graph, Path) else nullcontext():
        model = onnx.load(graph) if isinstance(graph, Path) else onnx.load_from_string(graph)
        ports, labels = list(model.graph.output), (onnx.TensorProto.INT64, onnx.TensorProto.STRING)
        scored = [port.name for port in ports if port.type.tensor_type.elem_type not in labels] or [ports[0].name]
        answer = answer_among(scored, name) if isinstance(graph, Path) else scored[0]
        model.graph.ClearField("output")
        model.graph.output.extend(port for port in ports if port.name == answer)
        return UserHead(name, OnnxModel(cut := model.SerializeToString(), name), cut)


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
        from scipy.optimize import linear_sum_assignment

        confusion, labels = np.zeros((count, count)), np.array([names.index(known) for known in truth.classes])
        np.add.at(confusion, (probabilities.argmax(1), labels[truth.labels[rows]]), 1)
        columns, best = linear_sum_assignment(confusion, maximize=True)
        # Names that the user gave get the benefit of the doubt.
        if confusion[columns, best].sum() > confusion.trace() + bool(given) * len(rows) / 5:
            order = ",".join(names[index] for index in best)
            raise InputError(f"{name}: its outputs seem to be in the order {order}. Give the order with --classes.")
    return names
