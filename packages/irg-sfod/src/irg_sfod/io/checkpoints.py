"""Reading detectron2's checkpoints without running code from them."""

import codecs
import pickle
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from da_core import InputError
from da_core.data import Array
from da_core.errors import reading
from torch import Tensor

# All that a pickle of arrays needs. NumPy 1 kept these functions in `numpy.core`, and NumPy 2 in `numpy._core`.
_ARRAY_PARTS: dict[str, Any] = {
    "_codecs.encode": codecs.encode,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
} | {
    f"numpy.{core}.{name}": sample.__reduce_ex__(protocol)[0]
    for core in ("core", "_core")
    for name, sample, protocol in (
        ("multiarray._reconstruct", np.zeros(1), 2),
        ("multiarray.scalar", np.float64(0), 2),
        ("numeric._frombuffer", np.zeros(1), 5),
    )
}
# Constants that older releases stored, and the config now gives; and a counter that nothing reads.
_NOT_WEIGHTS = ("pixel_mean", "pixel_std", "anchor_generator.cell_anchors", "num_batches_tracked")


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it would call {module}.{name}")
        return _ARRAY_PARTS[f"{module}.{name}"]


def read_checkpoint(file: Path) -> dict[str, Array]:
    """The weights in a `.pth` of detectron2's trainer, a bare `state_dict`, or a `.pkl` of the model zoo."""
    with reading(file, "plain weights", "Save them with torch.save({'model': model.state_dict()}, path)."):
        if file.suffix.lower() == ".pkl":
            with file.open("rb") as stream:
                content = _ArraysOnly(stream, encoding="latin1").load()
        else:
            # Hooks leave NumPy numbers, such as a best score, beside the weights.
            kinds = [type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")]
            with torch.serialization.safe_globals([*((part, name) for name, part in _ARRAY_PARTS.items()), *kinds]):
                content = torch.load(file, map_location="cpu", weights_only=True)
        weights = content.get("model", content)
        return {name.removeprefix("module."): _array(value) for name, value in weights.items()}


def _array(value: Any) -> Array:
    """NumPy has no bfloat16."""
    tensor = value if isinstance(value, Tensor) else torch.tensor(value)
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def load_exactly(network: torch.nn.Module, weights: Mapping[str, Tensor], origin: object) -> None:
    """Load every weight or none: detectron2 itself only warns, and leaves what does not fit at random."""
    wanted, given = (
        {name: value for name, value in state.items() if not any(part in name for part in _NOT_WEIGHTS)}
        for state in (network.state_dict(), weights)
    )
    for name in sorted(wanted.keys() | given.keys()):
        has, needs = (list(state[name].shape) if name in state else "nothing" for state in (given, wanted))
        if has != needs:
            fault = f"for {name} it has {has}, where the config needs {needs}"
            raise InputError(f"{origin} does not fit its config: {fault}. Give the config it was trained with.")
    if broken := next((name for name, value in given.items() if not value.isfinite().all()), None):
        raise InputError(f"{origin}: {broken} is not finite, so its training had diverged. Give an earlier checkpoint.")
    state = network.state_dict()
    network.load_state_dict({name: weights.get(name, value) for name, value in state.items()})
