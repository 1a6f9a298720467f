"""Models that the user brings as `module:function` or as an ONNX file."""

import importlib.util
import inspect
import pkgutil
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from da_core.data import Array
from da_core.errors import InputError


def imported(name: str) -> Any:
    """What `module:function` names. Call this only with a name that the user has just typed, never a stored one."""
    sys.path.append(str(Path.cwd()))  # a command does not otherwise look where the user stands
    try:
        return pkgutil.resolve_name(name.replace(".py:", ":"))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{name}: cannot be imported ({error}). Run the command beside the module.") from error


def is_foreign(model: Path | str) -> bool:
    """Whether it is a folder or a hub name of timm or transformers, rather than a model folder of ours."""
    saved = Path(model, "config.json").is_file() and not Path(model, "model.json").is_file()
    return saved or str(model).startswith(("hf-hub:", "hf_hub:"))


def made(given: Any) -> Any:
    """`given` or, if it is a function that needs no argument, what it returns."""
    taken = inspect.signature(given).parameters.values() if inspect.isfunction(given) else None
    if taken is None or any(one.default is one.empty and one.kind is not one.VAR_KEYWORD for one in taken):
        return given
    try:
        return given()
    except Exception as error:  # the user's own code may raise anything
        raise InputError(f"{given.__name__}: failed to make the model: {error!r}") from error


def require_onnx(name: str, method: str, modules: Sequence[str]) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f"{name}: ONNX files need {' and '.join(modules)}. Install {method} with its extra `onnx`.")


def answer_among(outputs: Sequence[str], origin: object) -> str:
    """Which of a model's named outputs holds its answer, and not an embedding or the like."""
    for words in ("prob|softmax", "logit", "score", "pred|grade|label|class", ""):
        if len(fits := [name for name in outputs if re.search(words, name, re.IGNORECASE)]) == 1:
            return fits[0]
    raise InputError(f"{origin}: has the outputs {', '.join(outputs)}. Call the answer `probabilities` or `logits`.")


class OnnxModel:
    """A graph with one input, whose `shape` has names or None for free axes. At 0, `threads` is one a core."""

    def __init__(self, graph: bytes | Path, name: str, threads: int = 0) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        entry, kind = self.session.get_inputs()[0], self.session.get_inputs()[0].type[len("tensor(") : -1]
        self.input, self.shape, self.dtype = entry.name, entry.shape, np.dtype("float32" if kind == "float" else kind)
        self.output = answer_among([port.name for port in self.session.get_outputs()], name)

    def __call__(self, x: Array) -> list[Any] | Array:
        x = x.astype(self.dtype, copy=False)
        if not isinstance(batch := self.shape[0], int) or batch < 1:
            return self.session.run([self.output], {self.input: x})[0]
        # Exported from one example, it takes batches of that size alone.
        parts = np.resize(x, (-(-len(x) // batch), batch, *x.shape[1:]))
        return [row for part in parts for row in self.session.run([self.output], {self.input: part})[0]][: len(x)]
