"""RoIAlign as weighted sums of a map's pixels. On a CPU torchvision's goes channel by channel, and on one core."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F


def aligned(maps: Tensor, corners: Sequence[Tensor], scale: float, side: int, samples: int) -> Tensor:
    """Each image's boxes as boxes × channels × side × side: the mean of samples × samples points in each bin."""
    _, channels, height, width = maps.shape
    x0, y0, x1, y1 = (torch.cat(list(corners)) * scale - 0.5).T[..., None]
    steps = (torch.arange(side * samples) + 0.5) / (side * samples)
    rows, row_weights = _taps(y0 + steps * (y1 - y0), height, side)
    columns, column_weights = _taps(x0 + steps * (x1 - x0), width, side)
    rows += height * torch.repeat_interleave(torch.tensor([len(image) for image in corners]))[:, None, None]
    pixels = (width * rows[:, :, None, :, None] + columns[:, None, :, None, :]).flatten(3).flatten(0, 2)
    weights = (row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]).view_as(pixels) / samples**2
    table = maps.permute(0, 2, 3, 1).reshape(-1, channels)
    pooled = F.embedding_bag(pixels, table, mode="sum", per_sample_weights=weights)
    return pooled.view(-1, side, side, channels).permute(0, 3, 1, 2)


def _taps(points: Tensor, length: int, side: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the two pixels around each point and their weights, as boxes × bins × taps."""
    near, points = (points >= -1) & (points <= length), points.clamp(0, length - 1)
    low, past = points.long(), points.frac()
    pixels, weights = torch.stack([low, (low + 1).clamp(max=length - 1)], 2), torch.stack([1 - past, past], 2)
    return pixels.unflatten(1, (side, -1)).flatten(2), (weights * near[..., None]).unflatten(1, (side, -1)).flatten(2)
