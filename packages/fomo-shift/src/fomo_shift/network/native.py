"""The user's network back in the form that it came in, where the adaptation fits into its weights."""

from pathlib import Path

import numpy as np
import torch
from da_core import InputError, Predictor
from da_core.console import notes
from da_core.data import Array
from da_core.models.classifiers import load_classifier

from fomo_shift.maps import Affine, Identity, LowRank, Map, Translation
from fomo_shift.model import Model
from fomo_shift.network.encoder import Network, TorchNetwork


def export_native(model: Predictor, out: Path) -> None:
    """A folder is opened again as its library would, and must answer as the model does."""
    if not (isinstance(model, Model) and (network := model.network)):
        raise InputError("What this model learned from labels does not fit into your network. End --out in .onnx.")
    network.save(out, {} if isinstance(model.correction, Identity) else _folded(model.correction, network))
    if not (isinstance(network, TorchNetwork) and network.classifier.configs):
        notes.info("%s: load its model.safetensors into your module with `load_state_dict`.", out.name)
        return
    pixels = np.random.default_rng(0).integers(0, 256, (4, *network.preprocessing.crop, 3), np.uint8)
    expected, again = (
        model.classify([], network.ready(torch.device("cpu"), False, len(pixels))(pixels)).scores,
        load_classifier(out),
    )
    if not np.allclose(again.probabilities(pixels), expected, atol=1e-3):
        raise InputError("The network answers otherwise once it is saved, so it was not kept. End --out in .onnx.")


def _folded(correction: Map, network: Network) -> dict[str, Array]:
    """The last layer's weights, with a linear correction of its input taken into them."""
    names, own = (f"{network.last}.weight", f"{network.last}.bias"), network.weights
    if not (isinstance(correction, Translation | Affine | LowRank) and set(names) <= set(own)):
        raise InputError("This model's correction does not fit into your network's last layer. End --out in .onnx.")
    weight, bias = (own[name] for name in names)
    width = weight.shape[1]
    offset = correction(np.zeros((1, width)))[0]
    folded = weight @ (correction(np.eye(width)) - offset).T, bias + weight @ offset
    return {name: np.ascontiguousarray(values, np.float32) for name, values in zip(names, folded, strict=True)}
