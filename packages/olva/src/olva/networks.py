"""The segmenters. Each takes three neighbouring slices, n × 3 × size × size, and answers for the middle one."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from olva.losses import cross_entropy_and_dice, dice_loss, squared_error
from olva.recipes import Network

SLOPE = 0.3
PIECE_PIXELS = 2**18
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

    def loss(self, output: Output, masks: Tensor) -> Tensor:
        maps, wanted = output.logits.sigmoid(), masks[:, 1:]
        return squared_error(maps, wanted) + dice_loss(maps, wanted)

    def probabilities(self, logits: Tensor, size: int) -> Tensor:
        """With a background logit of zero, a structure wins where its sigmoid is the highest and above 0.5."""
        return F.pad(logits, (0, 0, 0, 0, 1, 0)).softmax(1)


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

    def __init__(self, structures: int, size: int, latent: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*(_halving(*widths) for widths in pairwise((3, *_PAPER_WIDTHS))))
        self.latent = Latent(64 * (size // 32) ** 2, latent, dropout=0.3)
        self.decoder = Decoder(latent, size, structures)
        self.piece = max(PIECE_PIXELS // size**2, 1)

    def features(self, x: Tensor) -> Tensor:
        return _in_pieces(lambda part: self.encoder(standardised(part)), x, self.piece)

    def decode(self, z: Tensor, code: Code) -> Output:
        logits = _in_pieces(self.decoder, z, self.piece)
        return Output(logits, logits, code)

    def forward(self, x: Tensor) -> Output:
        code = self.latent(self.features(x))
        return self.decode(code.sample() if self.training else code.mean, code)


class UNet(Segmenter):
    """The paper's layers with skip connections in place of the code. Its code is a fixed standard normal."""

    def __init__(self, structures: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(_halving(*widths) for widths in pairwise((3, *_PAPER_WIDTHS)))
        widths = ((64, 64), (128, 64), (128, 32), (64, 32), (64, structures))
        self.up = nn.ModuleList(nn.ConvTranspose2d(*pair, 3, 2, 1, output_padding=1) for pair in widths)
        # Starting from maps of one half, the first steps overshoot to empty masks, where sigmoids give no gradient.
        self.up[-1].get_parameter("bias").data.fill_(-3)

    def forward(self, x: Tensor) -> Output:
        skips = _levels(self.down, standardised(x))
        x = self.up[0](skips.pop())
        for layer in self.up[1:]:
            x = layer(torch.cat([F.leaky_relu(x, SLOPE), skips.pop()], 1))
        return Output(x, x, Code(x.new_zeros(len(x), 2), x.new_zeros(len(x), 2)))


class Hybrid(Segmenter):
    """A U-Net whose decoder also receives the shape drawn from a latent code. Classes share one softmax.

    The answer has half the input's resolution and is trained on each pixel's share of each class, so interpolating
    its logits places boundaries to within a pixel at a quarter of the cost.
    """

    WIDTHS = (16, 32, 48, 64, 64)
    SHAPE_WEIGHT = 0.3

    def __init__(self, structures: int, size: int, latent: int) -> None:
        super().__init__()
        widths, side, classes = self.WIDTHS, size // 32, structures + 1
        self.down = nn.ModuleList(
            nn.Sequential(_block(before, after, 4 if before == 3 else 3, stride=2), _block(after, after))
            for before, after in pairwise((3, *widths))
        )
        self.latent = Latent(64 * side**2, latent, dropout=0)
        self.sketch = nn.Sequential(
            nn.Linear(latent, 64 * side**2), nn.Unflatten(1, (64, side, side)), _doubling(), _block(64, 64)
        )
        self.shape = nn.Sequential(_doubling(), _block(64, 24), nn.Conv2d(24, 4 * classes, 3, 1, 1), nn.PixelShuffle(2))
        self.lift = nn.ModuleList(nn.Sequential(nn.Conv2d(b, a, 1), _doubling()) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_block(width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Output:
        *skips, x = _levels(self.down, standardised(x))
        code = self.latent(x)
        sketch = self.sketch(code.sample() if self.training else code.mean)
        skips[-1] = skips[-1] + sketch
        for level in reversed(range(len(skips))):
            x = self.up[level](self.lift[level](x) + skips[level])
        return Output(self.head(x), self.shape(sketch), code)

    def loss(self, output: Output, masks: Tensor) -> Tensor:
        halved = F.avg_pool2d(masks, 2)
        shape = cross_entropy_and_dice(output.shape, F.avg_pool2d(halved, 2))
        return cross_entropy_and_dice(output.logits, halved) + self.SHAPE_WEIGHT * shape

    def probabilities(self, logits: Tensor, size: int) -> Tensor:
        return F.interpolate(logits.contiguous(), size, mode="bilinear").softmax(1)


def build(settings: Network, structures: int, size: int) -> Segmenter:
    if settings.kind == "unet":
        return UNet(structures)
    return (Vae if settings.kind == "vae" else Hybrid)(structures, size, settings.latent)


def standardised(x: Tensor) -> Tensor:
    """Each triple at zero mean and about unit variance; the floor keeps slices of empty air from becoming noise."""
    centred = x - x.mean((1, 2, 3), keepdim=True)
    scale = (centred.square().mean((1, 2, 3), keepdim=True) + 0.01).rsqrt()
    return (centred * scale).contiguous(memory_format=torch.channels_last)


def _in_pieces(layers: Callable[[Tensor], Tensor], x: Tensor, piece: int) -> Tensor:
    """For layers that treat each slice alone. On a CPU, a few slices at a time stay in the cache."""
    return torch.cat([layers(part) for part in x.split(piece)]) if x.is_cpu else layers(x)


def _levels(layers: nn.ModuleList, x: Tensor) -> list[Tensor]:
    return [x := layer(x) for layer in layers]


def _halving(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.LeakyReLU(SLOPE, inplace=True))


def _doubling() -> nn.Module:
    return nn.Upsample(scale_factor=2)


def _block(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, kernel, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))
