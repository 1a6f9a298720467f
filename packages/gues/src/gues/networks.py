"""The paper's generator, and the classifiers that take images as N × H × W × 3 pixels from 0 to 255."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from da_core.data import Array
from da_core.models.backbones import normalised
from torch import Tensor, nn

from gues.black_box import output_of
from gues.calling import Calling


class Vae(nn.Module):
    """Maps a normalised image to a perturbation δ in (0, 1). With the paper's sizes it has 41.1 M parameters."""

    def __init__(self, size: int, width: int, latent: int) -> None:
        super().__init__()
        widths = [3, width, 2 * width, 4 * width, 8 * width]
        self.encoder = nn.Sequential(*(_block(nn.Conv2d(a, b, 4, 2, 1)) for a, b in pairwise(widths)), nn.Flatten())
        self.mean, self.log_variance = (nn.Linear(8 * width * (size // 16) ** 2, latent) for _ in range(2))
        self.decoder = nn.Sequential(
            nn.Linear(latent, 8 * width * (size // 8) ** 2),
            nn.Unflatten(1, (8 * width, size // 8, size // 8)),
            _block(nn.ConvTranspose2d(8 * width, 4 * width, 5, 2, 2)),
            _block(nn.ConvTranspose2d(4 * width, 2 * width, 5, 2, 1)),
            _block(nn.ConvTranspose2d(2 * width, width, 5, 2, 2, 1)),
            nn.ConvTranspose2d(width, 3, 5, 1, 1),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """δ, and the mean and log variance of the code. `noise` is ε: N × latent."""
        hidden = self.encoder(x)
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        return self.decoder(mean + (log_variance / 2).exp() * noise), mean, log_variance


class Classifier(nn.Module):
    """The network of `gues train`: a timm backbone, batch normalisation of its features, and a linear head."""

    def __init__(self, backbone: nn.Module, classes: int, bias: bool) -> None:
        super().__init__()
        width = int(getattr(backbone, "head_hidden_size", backbone.num_features))  # type: ignore[arg-type]
        self.backbone, self.neck, self.head = backbone, nn.BatchNorm1d(width), nn.Linear(width, classes, bias)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.neck(self.backbone(normalised(self.backbone, pixels))))


class Scaled(nn.Module):
    """A user's own module, which takes N × 3 × H × W floats."""

    def __init__(self, module: nn.Module, calling: Calling, name: str) -> None:
        super().__init__()
        self.module, self.name = module, name
        self.register_buffer("scaling", torch.tensor(calling.scaling(name)), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        mean, std = self.get_buffer("scaling")
        precision = next((value.dtype for value in self.parameters() if value.is_floating_point()), torch.float32)
        answer = self.module(((pixels - mean) / std).permute(0, 3, 1, 2).to(precision))
        return (answer[output_of(answer, self.name)] if isinstance(answer, Mapping) else answer).float()


@torch.inference_mode()
def logits(network: nn.Module, images: Array) -> Array:
    """On a CPU small batches stay in cache, and run up to twice as fast."""
    pixels = torch.tensor(images, device=next(network.buffers()).device)
    return torch.cat([network.eval()(part) for part in pixels.split(4 if pixels.is_cpu else 128)]).numpy(force=True)


def restore(network: nn.Module, arrays: Mapping[str, Array]) -> None:
    """Replace the named parameters and buffers, and leave the rest."""
    network.load_state_dict(network.state_dict() | {name: torch.tensor(array) for name, array in arrays.items()})


def _block(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    # Without momentum the stored statistics are the stream's mean, however short it is.
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels, momentum=None), nn.ReLU(inplace=True))
