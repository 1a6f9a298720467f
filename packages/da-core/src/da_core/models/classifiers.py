"""The user's whole image classifier: of timm or transformers, by folder or by name, or any torch module."""

import copy
import json
import tempfile
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from da_core.data import Array
from da_core.data.tables import class_name
from da_core.errors import InputError, reading
from da_core.models import backbones, hugging_face
from da_core.models.logistic import Logistic
from da_core.models.preprocessing import Preprocessing, Transform
from da_core.models.user_models import answer_among

CONFIGS = ("config.json", "preprocessor_config.json", "processor_config.json")


class Classifier(nn.Module):
    """`forward` takes what `preprocessing.pixels` gives, and returns the embeddings that `head` takes to probabilities.

    They are the input of the network's last linear layer or, where that does not give its answer, the logits.
    `classes` is empty if the model does not name them. `configs` are the texts that, with its weights, make the
    network's folder; a plain module has none.
    """

    def __init__(
        self,
        network: nn.Module,
        preprocessing: Preprocessing,
        origin: object,
        classes: Sequence[str] = (),
        configs: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.network, self.preprocessing, self.origin = network.float().cpu(), preprocessing, str(origin)
        self.classes, self.configs = _distinct(classes), dict(configs or {})
        self.eval().requires_grad_(False)
        self.last, self.logarithm = "", False
        self.head = self._found_head()

    def forward(self, pixels: Tensor) -> Tensor:
        if not self.last:
            answer = self._answer(pixels)
            return answer.clamp_min(1e-30).log() if self.logarithm else answer
        seen: dict[int, Tensor] = {}  # by thread, since several may be in here at once
        last = self.network.get_submodule(self.last)
        with last.register_forward_pre_hook(lambda _, given: seen.update({threading.get_ident(): given[0]})):
            self._answer(pixels)
        return seen[threading.get_ident()].flatten(1)

    def probabilities(self, pixels: Array) -> Array:
        with torch.inference_mode():
            return self.head(self(torch.as_tensor(pixels, device=self.device)).numpy(force=True))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def save(self, folder: Path) -> None:
        """The network in the form that it came in. Of a plain module, that is its `state_dict` as safetensors."""
        folder.mkdir(parents=True, exist_ok=True)
        if self.configs and backbones.is_transformers(self.configs["config.json"]):
            with hugging_face.quiet(self.origin):
                self.network.save_pretrained(folder)  # type: ignore[operator]
        else:
            weights = {name: value.cpu().contiguous().clone() for name, value in self.network.state_dict().items()}
            save_file(weights, folder / "model.safetensors")
        _write(self.configs, folder)

    @classmethod
    def restored(
        cls, configs: Mapping[str, str], weights: Mapping[str, Array], preprocessing: Preprocessing, origin: object
    ) -> "Classifier":
        tensors = {name: torch.from_numpy(value) for name, value in weights.items()}
        with tempfile.TemporaryDirectory() as scratch:
            _write(configs, folder := Path(scratch))
            if backbones.is_transformers(configs["config.json"]):
                network = hugging_face.load_network(folder, tensors)
            else:
                (network := backbones.timm_network(folder, pretrained=False)).load_state_dict(tensors)
        return cls(network, preprocessing, origin, configs=configs)

    def _answer(self, pixels: Tensor) -> Tensor:
        answer = self.network(self.preprocessing.normalised(pixels).contiguous())
        if isinstance(answer, Mapping):
            answer = answer["logits" if "logits" in answer else answer_among(list(answer), self.origin)]
        answer = answer[0] if isinstance(answer, tuple | list) else answer
        return answer.reshape(pixels.shape[0], -1)

    def _found_head(self) -> Logistic:
        """By trying the network: it may end in a softmax, or in one output for two classes."""
        calls: list[tuple[str, Tensor]] = []
        hooks = [
            layer.register_forward_hook(lambda _, __, out, name=name: calls.append((name, out.clone())))
            for name, layer in self.network.named_modules()
            if isinstance(layer, nn.Linear)
        ]
        pixels = torch.rand(3, *self.preprocessing.crop, 3, generator=torch.Generator().manual_seed(0))
        try:
            answer = self._answer(pixels * torch.tensor([60, 150, 255]).view(3, 1, 1, 1))
        except Exception as error:  # the user's own code may raise anything
            raise InputError(f"{self.origin}: failed on images of {self.preprocessing.crop} pixels: {error}") from error
        for hook in hooks:
            hook.remove()
        if not answer.is_floating_point() or not answer.isfinite().all():
            raise InputError(f"{self.origin}: must answer with finite logits or probabilities, not with labels.")

        name, last = calls[-1] if calls else ("", answer[:0])
        forms = [last, last.log_softmax(-1), last.softmax(-1) if answer.shape[1] > 1 else last.sigmoid()]
        if last.numel() == answer.numel() and any(form.flatten(1).allclose(answer, atol=1e-6) for form in forms):
            self.last, layer = name, self.network.get_submodule(name)
            weights = layer.weight.numpy().T.copy()  # type: ignore[operator]
            bias = np.zeros(weights.shape[1], "f4") if layer.bias is None else layer.bias.numpy().copy()  # type: ignore[operator]
        elif answer.shape[1] == 1:
            raise InputError(f"{self.origin}: has one output, which no linear layer gives. Return a logit a class.")
        else:
            self.logarithm = bool(answer.min() >= 0) and answer.sum(1).allclose(torch.ones(3), atol=1e-4)
            weights, bias = np.eye(answer.shape[1], dtype="f4"), np.zeros(answer.shape[1], "f4")
        if len(bias) == 1:
            weights, bias = np.hstack([0 * weights, weights]), np.append(0 * bias, bias)
        return Logistic(np.zeros(len(weights), "f4"), weights, bias)


def load_classifier(
    given: str | Path | nn.Module, transform: Transform | None = None, origin: object = ""
) -> Classifier:
    """A folder, a timm or hub name, or a module, which is copied. `transform` replaces its own preprocessing."""
    if isinstance(given, nn.Module):
        origin = origin or type(given).__name__
        network = copy.deepcopy(given)
        if transform is None and hasattr(network, "pretrained_cfg"):
            transform = _timm_transform(network)
        elif transform is None:  # a guess would be silently wrong
            raise InputError(
                f"{origin}: a module does not say how its images are prepared. Give its transform for "
                "testing as --preprocess module:name (in Python, preprocess=transform)."
            )
        return Classifier(network, Preprocessing.of(transform, origin), origin, _names(network))
    folder = backbones.located(str(given))
    with reading(folder, "a timm or transformers model", backbones.CURE):
        configs = {name: (folder / name).read_text("utf-8-sig") for name in CONFIGS if (folder / name).is_file()}
        if backbones.is_transformers(configs["config.json"]):
            network = hugging_face.load_network(folder)
            if network.config.problem_type in ("regression", "multi_label_classification"):
                raise InputError(f"{given}: is for {network.config.problem_type}. Give a model of one class an image.")
            transform = transform or hugging_face.load_processor(folder)
        else:
            network = backbones.timm_network(folder)
            if not network.num_classes:
                raise InputError(f"{given}: has no classifier on top. Give it as --encoder, and a head is trained.")
            transform = transform or _timm_transform(network)
        names = _names(network) or _imagenet_names(json.loads(configs["config.json"]))
    return Classifier(network, Preprocessing.of(transform, given), given, names, configs)


def _timm_transform(network: nn.Module) -> Transform:
    from timm.data import create_transform, resolve_model_data_config  # type: ignore[attr-defined]

    config = resolve_model_data_config(network)
    transform = create_transform(**config)
    return (lambda image: transform(image.convert("L"))) if config["input_size"][0] == 1 else transform


def _names(network: nn.Module) -> list[str]:
    named = getattr(getattr(network, "config", None), "id2label", None)
    named = named or getattr(network, "pretrained_cfg", {}).get("label_names") or ()
    names = [named[key] for key in sorted(named, key=int)] if isinstance(named, Mapping) else list(named)
    return [] if names[:1] == ["LABEL_0"] else names  # what transformers makes up


def _imagenet_names(config: Mapping[str, Any]) -> list[str]:
    """timm leaves these out of its configs."""
    from timm.data import ImageNetInfo, infer_imagenet_subset  # type: ignore[attr-defined]

    pretrained = "in1k" in (tag := config.get("pretrained_cfg", {}).get("tag") or "") or "in2" in tag
    subset = pretrained and infer_imagenet_subset(config)
    return ImageNetInfo(subset).label_names() if subset else []


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """ImageNet has two kinds of crane."""
    counts = Counter(names := [class_name(name) for name in names])
    return tuple(f"{name} ({column})" if counts[name] > 1 else name for column, name in enumerate(names))


def _write(configs: Mapping[str, str], folder: Path) -> None:
    for name in set(CONFIGS) & set(configs):
        (folder / name).write_text(configs[name], "utf-8")
