"""One iteration of OLVA, and segmenting a scan with MONAI."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import nibabel
import ot
import torch
import torch.nn.functional as F
from olva.paper.networks import Segmenter, Vae
from olva.preprocessing.geometry import Grid
from torch import Tensor

PAPER_PIXELS = 256**2


def monai() -> ModuleType:
    """MONAI 1.6 marks a network that we never use with a decorator that torch has since removed."""
    with patch.object(torch.jit, "interface", lambda marked: marked, create=True):
        import monai

    return monai


def segment(network: Segmenter, scan: Path, out: Path, grid: Grid, values: Sequence[int]) -> None:
    """Resample, standardise, slide a window of three slices, and take the logits back to the scan's own grid."""
    transforms, pixel_mm, size = monai().transforms, grid.pixel_mm, grid.size
    image = transforms.LoadImage(ensure_channel_first=True)(scan)
    thickness = max(float(image.pixdim[2]), pixel_mm)
    small = transforms.Spacing((pixel_mm, pixel_mm, thickness), dtype=torch.float32)(image)
    x = transforms.NormalizeIntensity()(transforms.ClipIntensityPercentiles(0.5, 99.5)(small)).as_tensor()[0]
    gap, x = max(round(grid.gap_mm / thickness), 1), x.transpose(0, 1).flip(0, 1)  # RAS+, as radiologists view it
    triples = F.pad(x, (gap, gap), "replicate").unfold(2, 2 * gap + 1, 1)[..., ::gap].permute(2, 3, 0, 1)
    with torch.inference_mode():
        slide = monai().inferers.SlidingWindowInferer((size, size), sw_batch_size=8)
        found = slide(triples, lambda part: network.probabilities(network(part).logits, size))
        found = found.flip(2, 3).permute(1, 3, 2, 0)
        classes = F.interpolate(found[None], image.shape[1:], mode="trilinear")[0].max(0).indices
    mask = torch.tensor(values, dtype=torch.int16)[classes].numpy()
    nibabel.Nifti1Image(mask, image.affine.numpy()).to_filename(out)


def segmentation_losses(maps: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """L_sq and L_dice, with sums scaled to the paper's 256 × 256 pixels."""
    scale = PAPER_PIXELS / y[0, 0].numel()
    shared, total = scale * (y * maps).sum((0, 2, 3)), scale * (y.sum((0, 2, 3)) + maps.sum((0, 2, 3)))
    return scale * ((y - maps) ** 2).sum() / len(y), (1 - (2 * shared + 1) / (total + 1)).sum()


def loss(network: Vae, x: Tensor, masks: Tensor, alpha: float, beta: float) -> Tensor:
    """`x` is m source slices and then m target slices. First the plan, with the network fixed; then the loss."""
    m = len(masks)
    x = (x - x.mean((1, 2, 3), keepdim=True)) / (x.var((1, 2, 3), correction=0, keepdim=True) + 0.01).sqrt()
    features = network.encoder(x)
    with torch.no_grad():
        z = network.latent(features).sample()
        plan = ot.emd(torch.ones(m) / m, torch.ones(m) / m, torch.cdist(z[:m], z[m:]) ** 2)
    code = network.latent(features)
    z = code.sample()
    squares, dice = segmentation_losses(network.decoder(z[:m]).sigmoid(), masks[:, 1:])
    kl = 0.5 * (code.mean**2 + code.log_variance.exp() - code.log_variance - 1).sum(1).mean()
    return squares + dice + beta * kl + alpha * (plan * torch.cdist(z[:m], z[m:]) ** 2).sum()
