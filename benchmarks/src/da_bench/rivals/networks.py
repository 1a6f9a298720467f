"""The source model as one torch network, and as a predictor once that has been tuned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from da_core import InputError, Predictions, Predictor
from da_core.data import Array, Unlabelled
from da_core.data.images import square_image
from da_core.models.backbones import normalised
from da_core.models.devices import autocast, pick_device
from da_core.models.encoder import Encoder
from da_core.models.logistic import Logistic
from da_core.storage.model_folder import State, StoredModel, prefixed, under
from fomo_shift.model import Model
from torch import Tensor, nn


@dataclass(frozen=True)
class Images:
    files: Sequence[Any]
    encoder: Any

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Tensor) -> Tensor:
        squares = [square_image(self.files[row], self.encoder.size, self.encoder.fit) for row in rows.tolist()]
        return torch.from_numpy(np.stack(squares))

    def batches(self, size: int) -> Sequence[Tensor]:
        """One shuffled pass, with no batch too small for statistics."""
        return torch.randperm(len(self)).tensor_split(max(len(self) // size, 1))


class Network(nn.Module):
    """From pixels to features, and through `head` to logits."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        if not (isinstance(model.encoder, Encoder) and isinstance(model.head, Logistic)):
            raise InputError("These methods tune a network. Give images, or run skada on embeddings.")
        self.encoder, self.head = model.encoder.backbone(), nn.Linear(*model.head.weights.shape)
        bias = model.head.bias - model.head.centre @ model.head.weights
        self.head.load_state_dict({"weight": torch.tensor(model.head.weights.T), "bias": torch.tensor(bias)})

    def forward(self, pixels: Tensor) -> Tensor:
        with autocast(device := self.head.weight.device):
            return self.encoder(normalised(self.encoder, pixels.to(device))).float()

    @torch.no_grad()
    def answers(self, images: Images) -> tuple[Tensor, Tensor]:
        features = torch.cat([self.eval()(images[rows]) for rows in torch.arange(len(images)).split(32)])
        return features, self.head(features).softmax(1)


@dataclass(frozen=True)
class Tuned(Predictor):
    """The source model, and the network's `weights` once it has been tuned."""

    base: Model
    weights: Mapping[str, Array] = field(default_factory=dict)

    def predict(self, data: Unlabelled[Any], device: str = "auto") -> Predictions:
        if not self.weights:
            return self.base.predict(data, device)
        (network := Network(self.base)).load_state_dict({k: torch.tensor(v) for k, v in self.weights.items()})
        answers = network.to(pick_device(device)).answers(Images(data.items, self.base.encoder))[1]
        return Predictions.most_probable(data.ids, self.base.classes, answers.numpy(force=True))

    def embed(self, data: Unlabelled[Any], device: str = "auto") -> Array:
        return self.base.embed(data, device)

    def state(self) -> State:
        details, weights = self.base.state()
        return details, {**weights, **prefixed("tuned", self.weights)}

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        return cls(Model.restore(stored), under("tuned", stored.weights))
