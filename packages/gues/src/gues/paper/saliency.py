"""Fine-grained saliency (Montabone and Soto, 2010) as OpenCV computes it, for a batch, on any device."""

import torch
from torch import Tensor
from torch.nn import functional

RADII = (12, 24, 48, 28, 56, 112)
PREPARED_SIDE, DISC_RADIUS = 512, 250
CACHED_PIXELS = 2**18


def saliency(images: Tensor) -> Tensor:
    """uint8 RGB, N × H × W × 3, to uint8 maps, N × H × W. A flat image gives zeros."""
    height, width = images.shape[1:3]
    # On a CPU the dozens of passes are fastest over what fits in its cache.
    part = max(CACHED_PIXELS // (height * width), 1) if images.is_cpu else len(images)
    others = [torch.outer(_extent(height, r), _extent(width, r)).sub(1).to(images.device) for r in RADII]
    return torch.cat([_saliency(_blurred(_blurred(_grey(some))), others) for some in images.split(part)])


def saliency_target(images: Tensor, side: int) -> Tensor:
    """The paper's map of each fundus image, from 0 to 1: N × 1 × side × side.

    It is taken at 512 pixels, with the local mean colour removed and everything outside the retina's disc made grey.
    """
    x = resized(images.permute(0, 3, 1, 2).float(), (PREPARED_SIDE, PREPARED_SIDE))
    axis = torch.arange(PREPARED_SIDE, device=x.device) - (PREPARED_SIDE - 1) / 2
    blur = torch.softmax(-((axis[:, None] - axis) ** 2) / (2 * (PREPARED_SIDE / 30) ** 2), dim=1)
    x = (4 * (x - blur @ x @ blur.T) * (axis[:, None].hypot(axis) <= DISC_RADIUS) + 128).clamp(0, 255).round()
    return resized(saliency(x.byte().permute(0, 2, 3, 1))[:, None] / 255, (side, side))


def resized(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if x.shape[2:] == shape else functional.interpolate(x, shape, mode="bilinear", antialias=True)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.permute(3, 0, 1, 2).to(torch.int32, memory_format=torch.contiguous_format)
    return (red.mul_(9798).add_(green, alpha=19235).add_(blue, alpha=3735).add_(2**14) >> 15).short()


def _blurred(u: Tensor) -> Tensor:
    u = functional.pad(u, (1, 1, 1, 1), mode="reflect")
    u = (u[:, :-2] + u[:, 2:]).add_(u[:, 1:-1], alpha=2)
    return (u[..., :-2] + u[..., 2:]).add_(u[..., 1:-1], alpha=2).add_(8) >> 4


def _extent(length: int, radius: int) -> Tensor:
    """How many of the positions i − r + 1 … i + r lie inside, for each i."""
    ends = torch.arange(1, length + 1, dtype=torch.float32)
    return (ends + radius).clamp(max=length) - (ends - radius).clamp(min=0)


def _saliency(u: Tensor, others: list[Tensor]) -> Tensor:
    """`others` counts, for each radius, the pixels in each pixel's window but itself."""
    (height, width), reach = u.shape[1:], max(RADII)
    # Sums may wrap around, but their differences are exact. The padding turns clipped windows into slices.
    integral = functional.pad(u, (reach, reach, reach, reach)).cumsum(2, dtype=torch.int32).cumsum(1, dtype=torch.int32)
    u = u.float()
    signed, both = torch.zeros_like(u), torch.zeros_like(u)
    for radius, count in zip(RADII, others, strict=True):
        near, far = reach - radius, reach + radius
        rows = (
            integral[:, far : far + height, near : far + width] - integral[:, near : near + height, near : far + width]
        )
        contrast = torch.addcdiv(u, u - (rows[..., 2 * radius :] - rows[..., :width]).float(), count).trunc_()
        signed += contrast
        both += contrast.abs_()
    on, off = (_stretched(side, side) for side in (both + signed, both - signed))
    return _stretched(on + off, torch.maximum(on, off)).clamp_(max=255).byte()


def _stretched(values: Tensor, by: Tensor) -> Tensor:
    return (255 * values).div_(by.amax((1, 2), keepdim=True).clamp_(min=1)).floor_()
