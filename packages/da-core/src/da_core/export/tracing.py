"""Traced inputs, torch networks and ONNX graphs as steps of a trace, and the trace as a file."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ndonnx as ndx
import onnx
import spox
import spox.opset.ai.onnx.v21 as op
from onnx.inliner import inline_local_functions
from spox._future import ValuePropBackend, set_value_prop_backend

from da_core.errors import InputError
from da_core.export import Traced
from da_core.models.devices import full_precision

if TYPE_CHECKING:
    from torch import Tensor

OPSET = 21  # ndonnx's
MOST_BYTES = 2 * 10**9  # one ONNX file holds under 2 GiB

# To fold each constant, ndonnx would start ONNX Runtime and a thread for every core.
set_value_prop_backend(ValuePropBackend.REFERENCE)


def images() -> Traced:
    return ndx.argument(shape=("N", "H", "W", 3), dtype=ndx.uint8)


def rows(width: int) -> Traced:
    return ndx.argument(shape=("N", width), dtype=ndx.float32)


def through_torch(function: "Callable[[Tensor], Any]", x: Traced, shape: Sequence[int]) -> Any:
    """`function(x)`, for a module or function that takes float32 N × `shape` and gives a tensor, or a tuple of them.

    Its weights must be on the CPU.
    """
    import torch

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.function = function

        def forward(self, batch: torch.Tensor) -> Any:
            return self.function(batch)

    step = Step().eval()
    if sum(weight.nbytes for weight in step.state_dict().values()) > MOST_BYTES:
        raise InputError("The network is over 2 GB, which one ONNX file cannot hold. Use it with `predict`.")
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stderr(io.StringIO()),
            torch.no_grad(),
            full_precision(),
        ):
            free = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.onnx.export(
                step, (torch.zeros(2, *shape),), dynamic_shapes=free, opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"torch cannot write this network as ONNX ({reason}). Use it with `predict`.") from error
    finally:
        log.setLevel(level)
    assert program
    return through_onnx(program.model_proto, x)


def through_onnx(model: onnx.ModelProto, x: Traced) -> Any:
    """The output of `model` for `x`, or a tuple if it has several. A map from classes becomes a column a class."""
    model = inline_local_functions(model) if model.functions else model
    for node in model.graph.node:  # torch notes there the paths of the source files
        node.ClearField("metadata_props")
    orders = [_unzipped(model, port) for port in model.graph.output]
    entry, run = model.graph.input[0].type.tensor_type, spox.inline(model)
    given = op.cast(x.unwrap_spox(), to=onnx.helper.tensor_dtype_to_np_dtype(entry.elem_type))

    def alone(sample: spox.Var) -> list[spox.Var]:
        filled = op.concat([op.unsqueeze(sample, op.const([0]))] * batch, axis=0)
        return [op.gather(output, op.const(0)) for output in run(filled).values()]

    # A graph that was exported from one example takes batches of that size alone.
    batch = entry.shape.dim[0].dim_value if entry.shape.dim else 0
    outputs = op.scan([given], body=alone, num_scan_inputs=1) if batch > 0 else run(given).values()
    first, *others = (
        ndx.asarray(output if order is None else op.gather(output, op.const(order), axis=1))
        for output, order in zip(outputs, orders, strict=True)
    )
    return (first, *others) if others else first


def graph_of(function: Callable[[Traced], Traced], shape: Sequence[int]) -> bytes:
    """An ONNX model of `function` on float32 N × `shape`."""
    x = ndx.argument(shape=("N", *shape), dtype=ndx.float32)
    return ndx.build({"x": x}, {"y": function(x)}).SerializeToString()


def write_onnx(
    out: Path, inputs: Mapping[str, Traced], outputs: Mapping[str, Traced], metadata: Mapping[str, Any]
) -> None:
    """The values of `metadata` are stored as JSON."""
    model = ndx.build(dict(inputs), dict(outputs))
    onnx.helper.set_model_props(model, {key: json.dumps(value, ensure_ascii=False) for key, value in metadata.items()})
    onnx.save(model, out, format="protobuf")


def _unzipped(model: onnx.ModelProto, port: onnx.ValueInfoProto) -> list[int] | None:
    """Make a tensor of scikit-learn's list of dictionaries. Gives its columns in their order, which is sorted."""
    for node in model.graph.node:
        if node.op_type == "ZipMap" and node.output[0] == port.name:
            labels = next(found for found in map(onnx.helper.get_attribute_value, node.attribute) if found)
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
            port.CopyFrom(onnx.helper.make_tensor_value_info(port.name, onnx.TensorProto.FLOAT, [None, len(labels)]))
            return sorted(range(len(labels)), key=labels.__getitem__)
    return None
