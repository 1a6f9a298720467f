"""Random changes to whole batches. Images are n × 3 × size × size; masks n × classes × size × size, and soft."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from olva.paper.networks import standardised
from olva.recipes import Augmentation


def augmented(
    x: Tensor, classes: Tensor, count: int, settings: Augmentation, restyled: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Slices and their class indices, of which there are `count`, as changed slices and masks.

    Only those marked in `restyled`, or else all, may get new intensities and contrasts.
    """
    grid = _random_grid(x)
    x, masks = warped(x, grid), warped(one_hot(classes, count), grid)
    shape, x = x.shape, x.reshape(-1, 3, *x.shape[2:])  # each channel is changed in its own way
    allowed = 1 if restyled is None else restyled.repeat_interleave(shape[1] // 3).view(-1, 1, 1, 1)
    if settings.repaint:
        x = _repainted(x, masks.repeat_interleave(shape[1] // 3, 0), settings.repaint * allowed)
    if settings.contrast:
        x = _with_new_contrast(standardised(x).contiguous(), settings.contrast * allowed)
    return (_with_artefacts(x) if settings.artefacts else x).reshape(shape), masks


def blended(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor], which: Tensor) -> tuple[Tensor, Tensor]:
    """The first slices and masks; those marked in `which` take smooth random regions from the second."""
    region = (4 * _field(first[0], 1, 3) + 0.5).clamp(0, 1) * which.to(first[0]).view(-1, 1, 1, 1)
    return first[0].lerp(second[0], region), first[1].lerp(second[1], region)


def one_hot(classes: Tensor, count: int) -> Tensor:
    return (classes[:, None] == torch.arange(count, device=classes.device)[:, None, None]).float()


def warped(x: Tensor, grid: Tensor, beyond: str = "border") -> Tensor:
    return F.grid_sample(x, grid.expand(len(x), -1, -1, -1), padding_mode=beyond, align_corners=False)


def affine_grid(angle: Tensor, zoom: Tensor, shift: Tensor, size: int) -> Tensor:
    """`angle` is n radians; `zoom` and `shift` are n × 2, with the side of a slice counted as 2."""
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    matrix = torch.cat([turn * zoom[..., None], shift[..., None]], 2)
    return F.affine_grid(matrix, [len(angle), 1, size, size], align_corners=False)


def _random_grid(x: Tensor) -> Tensor:
    """Rotation, scaling, stretch and shift, with a slight elastic bend."""
    angle, zoom, stretch, shift = (2 * torch.rand(len(x), 6, device=x.device) - 1).split([1, 1, 2, 2], 1)
    grid = affine_grid(0.5 * angle[:, 0], (0.23 * zoom + 0.08 * stretch).exp(), 0.15 * shift, x.shape[-1])
    return grid + 0.03 * _field(x, 2, 5).permute(0, 2, 3, 1)


def _repainted(x: Tensor, masks: Tensor, share: Tensor | float) -> Tensor:
    """Each structure gets a brightness and a contrast of its own, and patches that differ again, as lesions do."""
    level = (masks * x[:, 1:2]).sum((2, 3), keepdim=True) / (masks.sum((2, 3), keepdim=True) + 1)
    gain = torch.empty_like(level).uniform_(-0.7, 0.4).exp()
    offset = level * (1 - gain) + 0.5 * torch.randn_like(level)
    amounts = torch.cat([gain - 1, offset, 1.2 * torch.randn_like(level)], 2) * _chosen(x, share)
    gains, offsets, patches = torch.einsum("nck,nchw->knhw", amounts[..., 0], masks)[:, :, None]
    return torch.addcmul(offsets + patches * (3 * _field(x, 1, 6) - 2).clamp(0, 1), x, gains + 1)


def _with_new_contrast(x: Tensor, share: Tensor | float) -> Tensor:
    """Intensities pass through a random wave, so that any tissue may be the brighter, or else bend a little."""
    wave = torch.sin(x * _uniform(x, 0.5, 3) + _uniform(x, 0, math.tau))
    return (x + _uniform(x, -0.5, 0.5) * _chosen(x, 0.5) * wave).lerp(_uniform(x, 0.8, 2.2) * wave, _chosen(x, share))


def _with_artefacts(x: Tensor) -> Tensor:
    """Uneven coil gain, shading, blur and noise."""
    x = torch.addcmul(_field(x, 1, 6) * _uniform(x, 0, 0.25), x + 1.5, (0.2 * _field(x, 1, 3)).exp())
    rows = F.pad(x, (1, 1, 1, 1), "replicate")
    rows = rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]
    x = x.lerp((rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9, _uniform(x, 0, 1))
    return standardised(x).contiguous().addcmul_(_field(x, 3, x.shape[-1] * 5 // 8), _uniform(x, 0, 0.35))


def _field(x: Tensor, channels: int, knots: int) -> Tensor:
    """Smooth noise: knots × knots standard normal values, interpolated to the size of a slice."""
    size = x.shape[-1]
    basis = F.interpolate(torch.eye(knots, device=x.device)[None, None], (size, knots), mode="bicubic")[0, 0]
    return basis @ torch.randn(len(x), channels, knots, knots, device=x.device) @ basis.T


def _uniform(x: Tensor, low: float, high: float) -> Tensor:
    return x.new_empty(len(x), 1, 1, 1).uniform_(low, high)


def _chosen(x: Tensor, share: Tensor | float) -> Tensor:
    return (_uniform(x, 0, 1) < share).float()
