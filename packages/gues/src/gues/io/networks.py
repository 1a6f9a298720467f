"""Graders whose weights are at hand. Each takes images as N × H × W × 3 pixels from 0 to 255."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from da_core.data import Array
from da_core.models.backbones import normalised
from da_core.models.devices import pick_device
from da_core.models.encoder import Encoder
from da_core.storage.model_folder import under
from PIL import Image
from torch import Tensor, nn

from gues.io.black_box import output_of
from gues.io.calling import Calling

if TYPE_CHECKING:
    from da_core.models import classifiers


class Network(nn.Module):
    @torch.inference_mode()
    def logits(self, images: Array) -> Array:
        """On a CPU small batches stay in cache, and run up to twice as fast."""
        pixels = torch.tensor(images, device=next(self.buffers()).device)
        return torch.cat([self.eval()(part) for part in pixels.split(4 if pixels.is_cpu else 128)]).numpy(force=True)


class Classifier(Network):
    """The network of `gues train`: a timm backbone, batch normalisation of its features, and a linear head."""

    def __init__(self, backbone: nn.Module, classes: int, bias: bool) -> None:
        super().__init__()
        width = int(getattr(backbone, "head_hidden_size", backbone.num_features))  # type: ignore[arg-type]
        self.backbone, self.neck, self.head = backbone, nn.BatchNorm1d(width), nn.Linear(width, classes, bias)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.neck(self.backbone(normalised(self.backbone, pixels))))

    @classmethod
    def restored(cls, encoder: Encoder, weights: Mapping[str, Array], device: str) -> nn.Module:
        backbone = encoder.backbone(pretrained=(frozen := not under("backbone", weights)))
        for layer in backbone.modules() if frozen else ():
            if isinstance(layer, nn.BatchNorm2d):
                # These statistics are not the source's, so AdaBN cannot put the target's in their place.
                layer.track_running_stats = False
        network = cls(backbone, len(weights["head.weight"]), "head.bias" in weights)
        network.load_state_dict(network.state_dict() | {name: torch.tensor(array) for name, array in weights.items()})
        return network.to(pick_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]


class Whole(Network):
    """A user's timm or transformers classifier, with its own preprocessing."""

    def __init__(self, classifier: "classifiers.Classifier", device: str) -> None:
        super().__init__()
        self.classifier, self.head = classifier, nn.Linear(*classifier.head.weights.shape)
        weights, bias = torch.tensor(classifier.head.weights.T), torch.tensor(classifier.head.bias)
        self.head.load_state_dict({"weight": weights, "bias": bias})
        self.register_buffer("place", torch.zeros(0), persistent=False)  # `logits` asks a buffer for the device
        self.to(pick_device(device))

    def forward(self, pixels: Tensor) -> Tensor:
        images = map(Image.fromarray, pixels.byte().numpy(force=True))
        prepared = np.stack([self.classifier.preprocessing.pixels(image) for image in images])
        return self.head(self.classifier(torch.from_numpy(prepared).to(pixels.device)))


class Scaled(Network):
    """A user's own module, which takes N × 3 × H × W floats."""

    def __init__(self, module: nn.Module, calling: Calling, name: str, device: str) -> None:
        super().__init__()
        self.module, self.name = copy.deepcopy(module), name  # the user's own keeps its mode and its device
        self.register_buffer("scaling", torch.tensor(calling.scaling(name)), persistent=False)
        self.to(pick_device(device))

    def forward(self, pixels: Tensor) -> Tensor:
        mean, std = self.get_buffer("scaling")
        precision = next((value.dtype for value in self.parameters() if value.is_floating_point()), torch.float32)
        answer = self.module(((pixels - mean) / std).permute(0, 3, 1, 2).to(precision))
        return (answer[output_of(answer, self.name)] if isinstance(answer, Mapping) else answer).float()
