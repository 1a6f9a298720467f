"""The grader that `gues train` makes: a head on a frozen encoder, or a fine-tuned network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from da_core import InputError, Options
from da_core.data import Array, Labelled
from da_core.models.encoder import Encoder
from da_core.models.logistic import fit_logistic
from da_core.storage.cache import fingerprint
from da_core.storage.model_folder import StoredModel, prefixed, under, unpacking
from scipy.special import softmax

from gues.black_box import BlackBox
from gues.calling import Calling
from gues.recipes import Recipe

if TYPE_CHECKING:
    from torch import nn

METHOD = "gues"
EPSILON = 1e-5  # batch normalisation's


@dataclass(frozen=True)
class SourceModel:
    """`weights` are those of `networks.Classifier`. A frozen backbone is named, not stored."""

    encoder: Encoder
    classes: tuple[str, ...]
    weights: Mapping[str, Array]

    @classmethod
    def fit(cls, data: Labelled[list[Path], Array], recipe: Recipe, options: Options) -> "SourceModel":
        encoder = recipe.encoder.pinned()
        if recipe.finetuning:
            from gues.finetuning import finetuned

            return cls(encoder, data.classes, finetuned(data, encoder, recipe.finetuning, options))
        x = encoder.embed(data.inputs.items, options.device)
        mean, variance = x.mean(0), x.var(0)
        head = fit_logistic((x - mean) / np.sqrt(variance + EPSILON), data.labels, len(data.classes), recipe.c)
        neck = {"neck.running_mean": mean, "neck.running_var": variance}
        return cls(encoder, data.classes, {**neck, "head.weight": head.weights.T, "head.bias": head.bias})

    @property
    def frozen(self) -> bool:
        return not under("backbone", self.weights)

    def on_files(self, files: Sequence[Path], device: str) -> Array:
        """The probabilities of a frozen model, by way of the embedding cache."""
        x, weights = self.encoder.embed(files, device), self.weights
        x = (x - weights["neck.running_mean"]) / np.sqrt(weights["neck.running_var"] + EPSILON)
        return softmax(x @ weights["head.weight"].T + weights["head.bias"], axis=1)

    def black_box(self, name: str, device: str) -> BlackBox:
        network = cache(partial(self._network, device))

        def ask(images: Array) -> Array:
            from gues.networks import logits

            return logits(network(), images)

        record = {"kind": "trained", "encoder": self.encoder.model_dump(), "digest": fingerprint(dict(self.weights))}
        calling = Calling(classes=self.classes, size=self.encoder.size, answers="logits")
        return BlackBox(name, ask, calling, record, network, prefixed("grader", self.weights), self.encoder.fit)

    def stored(self) -> StoredModel:
        box = self.black_box("", "cpu")
        return StoredModel(METHOD, {"classes": self.classes, "grader": box.record}, box.weights)

    @classmethod
    def load(cls, folder: Path) -> "SourceModel":
        stored = StoredModel.load(folder, METHOD)
        with unpacking(folder):
            if (grader := stored.details["grader"])["kind"] != "trained":
                raise InputError(f"{folder} holds what was learned about {grader['name']}. Give that grader itself.")
            encoder = Encoder.stored(grader["encoder"], folder)
            return cls(encoder, tuple(stored.details["classes"]), under("grader", stored.weights))

    def _network(self, device: str) -> "nn.Module":
        import torch
        from da_core.models.devices import pick_device

        from gues.networks import Classifier, restore

        backbone = self.encoder.backbone(pretrained=self.frozen)
        for layer in backbone.modules() if self.frozen else ():
            if isinstance(layer, torch.nn.BatchNorm2d):
                # These statistics are not the source's, so the target's cannot stand in for them.
                layer.track_running_stats = False
        restore(network := Classifier(backbone, len(self.classes), "head.bias" in self.weights), self.weights)
        return network.to(pick_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
