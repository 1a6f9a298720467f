"""Opening a grader in whichever form the user has it."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.errors import reading
from da_core.models.user_models import OnnxModel, imported, is_foreign, require_onnx
from da_core.storage.cache import file_digest, fingerprint
from da_core.storage.model_folder import StoredModel, prefixed

from gues.io import trained
from gues.io.black_box import Ask, BlackBox
from gues.io.calling import Calling
from gues.io.server import server_grader

type Grader = Ask | str | Path


def open_grader(grader: Grader, calling: Calling, device: str) -> BlackBox:
    """A callable, a torch module, a model of gues, timm or transformers, a URL, an ONNX file or `module:function`."""
    if callable(grader):
        name = getattr(grader, "__name__", type(grader).__name__)
        if name == "<lambda>":  # they all have this name
            name = f"<lambda calling {', '.join(grader.__code__.co_names + grader.__code__.co_freevars)}>"
    elif (name := str(grader)).lower().startswith(("http://", "https://")):
        return server_grader(name, calling)
    elif is_foreign(name):
        return _classifier(name, calling, device)
    elif Path(name).is_dir():
        calling.require_plain(name)
        return trained.restore(StoredModel.load(name, "gues"), device)
    elif name.lower().endswith(".onnx"):
        return _onnx(Path(name), calling)
    elif ":" not in name:
        raise InputError(
            f"{name} is not a model folder, an hf-hub: name, an .onnx file, module:function or a URL. Check it."
        )
    function, record = grader if callable(grader) else imported(name), {"kind": "function", "name": name}
    if not ("torch" in sys.modules and isinstance(function, sys.modules["torch"].nn.Module)):
        return BlackBox(name, function, calling, record)
    from gues.io.networks import Scaled

    network = Scaled(function, calling, name, device)
    return BlackBox(name, network.logits, calling, record, lambda: network)


def _classifier(name: str, calling: Calling, device: str) -> BlackBox:
    from da_core.models.classifiers import load_classifier

    from gues.io.networks import Whole

    if calling.pixels or calling.answers not in ("auto", "logits"):
        raise InputError(f"{name} knows its own answers and pixels. Leave those options out.")
    network = Whole(classifier := load_classifier(name), device)
    calling = replace(calling, classes=calling.classes or classifier.classes, answers="logits")
    record = {"kind": "network", "name": name, "digest": fingerprint(prefixed("", network.state_dict()))}
    return BlackBox(name, network.logits, calling, record, lambda: network)


def _onnx(file: Path, calling: Calling) -> BlackBox:
    require_onnx(str(file), "gues", ["onnxruntime"])
    with reading(file, "an ONNX model"):
        model = OnnxModel(file, str(file))
    if len(model.shape) != 4 or 3 not in (model.shape[1], model.shape[3]):
        raise InputError(f"{file}: takes input of shape {model.shape}. Export it for batches of RGB images.")
    mean, std = calling.scaling(str(file)) if model.dtype.kind == "f" else (0, 1)
    axes = (0, 1, 2, 3) if model.shape[3] == 3 else (0, 3, 1, 2)

    def ask(images: Array) -> Any:
        return model(np.ascontiguousarray(((images - mean) / np.float32(std)).transpose(axes)))

    side = model.shape[2]
    calling = replace(calling, size=side) if isinstance(side, int) else calling
    return BlackBox(str(file), ask, calling, {"kind": "onnx", "name": str(file.resolve()), "digest": file_digest(file)})
