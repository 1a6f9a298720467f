"""The default network and its loss."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from olva.paper.networks import Latent, Output, Segmenter, levels, standardised


class Hybrid(Segmenter):
    """A U-Net whose decoder also receives the shape drawn from a latent code. Classes share one softmax.

    The decoder ends at half the input's resolution. With `full_resolution`, each of its pixels answers for its four
    (a sub-pixel convolution). Without, the answer is trained on each pixel's share of each class, and interpolated.
    """

    WIDTHS = (16, 32, 48, 64, 64)
    SHAPE_WEIGHT = 0.3

    def __init__(
        self,
        structures: int,
        size: int,
        latent: int,
        channels: int = 1,
        width: float = 1,
        full_resolution: bool = False,
    ) -> None:
        super().__init__()
        widths, side, classes = [8 * round(width * usual / 8) for usual in self.WIDTHS], size // 32, structures + 1
        self.classes, deepest = classes, widths[-1]
        doubling = nn.Upsample(scale_factor=2)
        self.down = nn.ModuleList(
            nn.Sequential(_block(before, after, 3 if level else 4, stride=2), _block(after, after))
            for level, (before, after) in enumerate(pairwise((3 * channels, *widths)))
        )
        self.latent = Latent(deepest * side**2, latent, dropout=0)
        self.sketch = nn.Sequential(
            nn.Linear(latent, deepest * side**2),
            nn.Unflatten(1, (deepest, side, side)),
            doubling,
            _block(deepest, deepest),
        )
        self.shape = nn.Sequential(
            doubling, _block(deepest, 24), nn.Conv2d(24, 4 * classes, 3, 1, 1), nn.PixelShuffle(2)
        )
        self.lift = nn.ModuleList(nn.Sequential(nn.Conv2d(b, a, 1), doubling) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_block(width, width) for width in widths[:-1])
        self.head: nn.Module = nn.Conv2d(widths[0], classes, 1)
        if full_resolution:
            self.head = nn.Sequential(nn.Conv2d(widths[0], 4 * classes, 3, 1, 1), nn.PixelShuffle(2))

    def forward(self, x: Tensor) -> Output:
        *skips, x = levels(self.down, standardised(x))
        code = self.latent(x)
        sketch = self.sketch(code.sample() if self.training else code.mean)
        skips[-1] = skips[-1] + sketch
        for level in reversed(range(len(skips))):
            x = self.up[level](self.lift[level](x) + skips[level])
        return Output(self.head(x), self.shape(sketch), code)

    def loss(self, output: Output, masks: Tensor) -> Tensor:
        answer, shape = (
            cross_entropy_and_dice(logits, F.avg_pool2d(masks, masks.shape[-1] // logits.shape[-1]))
            for logits in (output.logits, output.shape)
        )
        return answer + self.SHAPE_WEIGHT * shape

    def probabilities(self, logits: Tensor, size: int) -> Tensor:
        return F.interpolate(logits.contiguous(), size, mode="bilinear").softmax(1)

    def structure_biases(self) -> Tensor:
        *_, bias = self.head.parameters()
        return bias.view(self.classes, -1)[1:]


def cross_entropy_and_dice(logits: Tensor, wanted: Tensor) -> Tensor:
    """For a softmax with the background first. Squares in the Dice term make soft masks its exact minimum.

    A pixel's masks sum to its weight, which is zero where its class is unknown.
    """
    log_p = logits.contiguous().log_softmax(1)
    p, y = log_p[:, 1:].exp() * wanted.sum(1, keepdim=True), wanted[:, 1:]
    dice = (2 * (p * y).sum((0, 2, 3)) + 1) / ((p.square() + y.square()).sum((0, 2, 3)) + 1)
    return -(log_p * wanted).sum(1).mean() + 1 - dice.mean()


def _block(before: int, after: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, kernel, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True))
