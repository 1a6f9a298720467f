"""Models that the user brings as `module:function` or as an ONNX file."""

import importlib.util
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from da_core.data import Array
from da_core.errors import InputError


def imported(name: str) -> Any:
    """What `module:function` names. Call this only with a name that the user has just typed, never a stored one."""
    sys.path.append(str(Path.cwd()))  # a command does not otherwise look where the user stands
    try:
        return pkgutil.resolve_name(name.replace(".py:", ":"))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{name}: cannot be imported ({error}). Run the command beside the module.") from error


def require_onnx(name: str, method: str, modules: Sequence[str]) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise InputError(f"{name}: ONNX files need {' and '.join(modules)}. Install {method} with its extra `onnx`.")


class OnnxModel:
    """A graph with one input, whose `shape` has names or None for free axes and whose `type` is like tensor(float)."""

    def __init__(self, graph: bytes | Path) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self.session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        entry, ports = self.session.get_inputs()[0], self.session.get_outputs()
        self.input, self.shape, self.type = entry.name, entry.shape, entry.type
        # scikit-learn's exporter puts the label first and the probabilities second.
        self.output = next((port for port in ports if "float" in port.type or "double" in port.type), ports[0]).name

    def __call__(self, x: Array) -> list[Any] | Array:
        x = x.astype(float) if "double" in self.type else x
        if self.shape[0] == 1:  # exported from one example, with no batch axis to spare
            return [self.session.run([self.output], {self.input: row[None]})[0][0] for row in x]
        return self.session.run([self.output], {self.input: x})[0]
