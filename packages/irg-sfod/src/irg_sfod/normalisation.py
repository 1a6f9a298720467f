"""Re-estimating batch normalisation on the new images."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.transforms.v2.functional import center_crop

from irg_sfod.detector import BATCH_PIXELS, BatchNorm, Detector

LEAST_BATCH = 8
STAGES = ("stem", "res2", "res3", "res4", "res5")


def live_norms(detector: Detector, stages: int) -> list[BatchNorm]:
    """The normalisation layers in the backbone's first stages that describe the source. Frozen ones do not."""
    return [
        layer
        for name, layer in detector.network.backbone.named_modules()
        if isinstance(layer, BatchNorm) and set(name.split(".")) & set(STAGES[:stages])
    ]


@torch.no_grad()
def renormalised(source: Detector, files: Sequence[Path], stages: int) -> Detector:
    """A copy whose first stages hold the mean and variance of these images in place of the source's.

    Early layers describe how images look. Later ones describe what they hold, and a rarer class is no shift to undo.
    """
    detector = source.copy()
    detector.network.eval()
    layers = live_norms(detector, stages)
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.train().reset_running_stats()
        layer.momentum = None  # a plain mean over the batches
    size = max(BATCH_PIXELS // detector.read(files[0])[0].numel(), LEAST_BATCH)
    count = max(len(files) // size, 1)
    parts = detector.network.backbone.named_modules()
    early = nn.Sequential(*(part for name, part in parts if name.split(".")[-1] in STAGES[:stages]))
    for start in range(count):
        early(detector.batch(_cropped_alike([detector.read(file) for file in files[start::count]], detector)).tensor)
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
    detector.network.eval()
    return detector


def _cropped_alike(images: Sequence[Tensor], detector: Detector) -> list[Tensor]:
    """Cut to one size that needs no padding, which would count among the statistics."""
    unit = max(detector.network.backbone.size_divisibility, 1)
    sides = (min(image.shape[axis] for image in images) for axis in (1, 2))
    size = [side // unit * unit or side for side in sides]
    return [center_crop(image, size) for image in images]
