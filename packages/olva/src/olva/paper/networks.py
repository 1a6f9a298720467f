"""The paper's segmenters. Each takes three neighbouring slices of each channel, and answers for the middle one."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from da_core.models.devices import autocast
from torch import Tensor, nn

from olva.paper.losses import dice_loss, squared_error

SLOPE = 0.3
_PAPER_WIDTHS = (32, 32, 64, 64, 64)


@dataclass(frozen=True)
class Code:
    """A diagonal Gaussian for each slice, n × K."""

    mean: Tensor
    log_variance: Tensor

    def sample(self) -> Tensor:
        return self.mean + (self.log_variance / 2).exp() * torch.randn_like(self.mean)


@dataclass(frozen=True)
class Output:
    """Logits of the answer, and of the shape that the latent code alone stands for."""

    logits: Tensor
    shape: Tensor
    code: Code


class Segmenter(nn.Module):
    """As in the paper: one sigmoid map a structure. Masks are n × classes × size × size, background first."""

    def learning_pass(self, x: Tensor) -> Output:
        """`forward` for training, in mixed precision where that is faster. Losses get float32."""
        with autocast(x.device):
            found = self.train()(x)
        code = Code(found.code.mean.float(), found.code.log_variance.float())
        return Output(found.logits.float(), found.shape.float(), code)

    def loss(self, output: Output, masks: Tensor) -> Tensor:
        maps, wanted = output.logits.sigmoid(), masks[:, 1:]
        return squared_error(maps, wanted) + dice_loss(maps, wanted)

    def probabilities(self, logits: Tensor, size: int) -> Tensor:
        """With a background logit of zero, a structure wins where its sigmoid is the highest and above 0.5."""
        return F.pad(logits, (0, 0, 0, 0, 1, 0)).softmax(1)

    def structure_biases(self) -> Tensor:
        """A view of the last layer's biases, with one entry or row a structure."""
        return [layer for layer in self.modules() if isinstance(layer, nn.ConvTranspose2d)][-1].get_parameter("bias")


class Latent(nn.Module):
    """The fully connected layer: the maps to μ and to the log-variance, side by side."""

    def __init__(self, features: int, latent: int, dropout: float) -> None:
        super().__init__()
        self.dropout, self.maps = nn.Dropout(dropout), nn.Linear(features, 2 * latent)

    def forward(self, features: Tensor) -> Code:
        mean, log_variance = self.maps(self.dropout(features.flatten(1))).chunk(2, 1)
        return Code(mean, log_variance.clamp(max=20))


class Decoder(nn.Sequential):
    """The paper's decoder: a linear map, then five transposed convolutions."""

    def __init__(self, latent: int, size: int, channels: int) -> None:
        side, layers = size // 32, list[nn.Module]()
        for before, after in pairwise((64, 64, 64, 32, 32, channels)):
            layers += [nn.ConvTranspose2d(before, after, 3, 2, 1, output_padding=1), nn.LeakyReLU(SLOPE, inplace=True)]
        super().__init__(nn.Linear(latent, 64 * side**2), nn.Unflatten(1, (64, side, side)), *layers[:-1])


class Vae(Segmenter):
    """The paper's variational segmenter. It has no skip connections, so all that it draws passes through the code."""

    def __init__(self, structures: int, size: int, latent: int, channels: int = 1) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*(_halving(*widths) for widths in pairwise((3 * channels, *_PAPER_WIDTHS))))
        self.latent = Latent(64 * (size // 32) ** 2, latent, dropout=0.3)
        self.decoder = Decoder(latent, size, structures)

    def features(self, x: Tensor) -> Tensor:
        return self.encoder(standardised(x))

    def decode(self, z: Tensor, code: Code) -> Output:
        return Output(logits := self.decoder(z), logits, code)

    def forward(self, x: Tensor) -> Output:
        code = self.latent(self.features(x))
        return self.decode(code.sample() if self.training else code.mean, code)


class UNet(Segmenter):
    """The paper's layers with skip connections in place of the code. Its code is a fixed standard normal."""

    def __init__(self, structures: int, size: int, latent: int, channels: int = 1) -> None:
        super().__init__()
        self.down = nn.ModuleList(_halving(*widths) for widths in pairwise((3 * channels, *_PAPER_WIDTHS)))
        widths = ((64, 64), (128, 64), (128, 32), (64, 32), (64, structures))
        self.up = nn.ModuleList(nn.ConvTranspose2d(*pair, 3, 2, 1, output_padding=1) for pair in widths)
        # Starting from maps of one half, the first steps overshoot to empty masks, where sigmoids give no gradient.
        self.up[-1].get_parameter("bias").data.fill_(-3)

    def forward(self, x: Tensor) -> Output:
        skips = levels(self.down, standardised(x))
        x = self.up[0](skips.pop())
        for layer in self.up[1:]:
            x = layer(torch.cat([F.leaky_relu(x, SLOPE), skips.pop()], 1))
        return Output(x, x, Code(x.new_zeros(len(x), 2), x.new_zeros(len(x), 2)))


def standardised(x: Tensor) -> Tensor:
    """Each triple at zero mean and about unit variance; the floor keeps slices of empty air from becoming noise."""
    triples = x.unflatten(1, (-1, 3))
    centred = triples - triples.mean((2, 3, 4), keepdim=True)
    scale = (centred.square().mean((2, 3, 4), keepdim=True) + 0.01).rsqrt()
    return (centred * scale).flatten(1, 2).contiguous(memory_format=torch.channels_last)


def levels(layers: nn.ModuleList, x: Tensor) -> list[Tensor]:
    return [x := layer(x) for layer in layers]


def _halving(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.LeakyReLU(SLOPE, inplace=True))
