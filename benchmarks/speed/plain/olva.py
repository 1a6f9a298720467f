"""One iteration of OLVA, with each slice warped by MONAI's transforms."""

from types import ModuleType
from unittest.mock import patch

import ot
import torch
import torch.nn.functional as F
from olva.paper.networks import Vae
from torch import Tensor

PAPER_PIXELS = 256**2


def monai() -> ModuleType:
    """MONAI 1.6 marks a network that we never use with a decorator that torch has since removed."""
    with patch.object(torch.jit, "interface", lambda marked: marked, create=True):
        import monai

    return monai


def augmented(x: Tensor, classes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The steps of MONAI's `Rand2DElastic`, with its random numbers drawn from torch in the order that olva does."""
    transforms, size = monai().transforms, x.shape[-1]
    resample = transforms.Resample("bilinear", "border", dtype=torch.float32)
    draws, bends, images, masks = 2 * torch.rand(len(x), 6) - 1, torch.randn(len(x), 2, 5, 5), [], []
    for image, labels, draw, bend in zip(x, classes, draws, bends, strict=True):
        angle, zoom, shift = 0.5 * draw[0], (0.23 * draw[1] + 0.08 * draw[2:4]).exp(), 0.15 * draw[4:] * size / 2
        # MONAI counts in pixels, rows first.
        matrix = transforms.utils.create_translate(2, shift.flip(0).tolist())
        matrix = matrix @ transforms.utils.create_scale(2, zoom.flip(0).tolist())
        matrix = matrix @ transforms.utils.create_rotate(2, [-angle.item()])
        grid, _ = transforms.AffineGrid(affine=matrix)((size, size))
        grid[:2] += F.interpolate(bend.flip(0)[None], size, mode="bicubic")[0] * 0.03 * size / 2
        images.append(resample(image, grid).as_tensor())
        masks.append(resample(transforms.AsDiscrete(to_onehot=count)(labels[None]), grid).as_tensor())
    return torch.stack(images), torch.stack(masks)


def segmentation_losses(maps: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """L_sq and L_dice, with sums scaled to the paper's 256 × 256 pixels."""
    scale = PAPER_PIXELS / y[0, 0].numel()
    shared, total = scale * (y * maps).sum((0, 2, 3)), scale * (y.sum((0, 2, 3)) + maps.sum((0, 2, 3)))
    return scale * ((y - maps) ** 2).sum() / len(y), (1 - (2 * shared + 1) / (total + 1)).sum()


def loss(network: Vae, x: Tensor, masks: Tensor, alpha: float, beta: float) -> Tensor:
    """`x` is m source slices and then m target slices. First the plan, with the network fixed; then the loss."""
    m = len(masks)
    x = (x - x.mean((1, 2, 3), keepdim=True)) / (x.var((1, 2, 3), correction=0, keepdim=True) + 0.01).sqrt()
    with torch.no_grad():
        z = network.latent(network.encoder(x)).sample()
        plan = ot.emd(torch.ones(m) / m, torch.ones(m) / m, torch.cdist(z[:m], z[m:]) ** 2)
    code = network.latent(network.encoder(x))
    z = code.sample()
    squares, dice = segmentation_losses(network.decoder(z[:m]).sigmoid(), masks[:, 1:])
    kl = 0.5 * (code.mean**2 + code.log_variance.exp() - code.log_variance - 1).sum(1).mean()
    return squares + dice + beta * kl + alpha * (plan * torch.cdist(z[:m], z[m:]) ** 2).sum()
