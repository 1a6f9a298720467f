"""AdaBN: re-estimating batch normalisation on the new images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim.swa_utils import update_bn
from torchvision.transforms.v2.functional import center_crop

from irg_sfod.faster_rcnn.detector import BATCH_PIXELS, Detector

LEAST_BATCH = 8
STAGES = ("stem", "res2", "res3", "res4", "res5")


def adabn(source: Detector, files: Sequence[Path], stages: int) -> Detector | None:
    """A copy whose first stages hold the mean and variance of these images in place of the source's.

    Early layers describe how images look. Later ones describe what they hold, and a rarer class is no shift to undo.
    None if those layers hold no statistics, as when they have been folded into the weights.
    """
    parts = (detector := source.copy()).network.backbone.named_modules()
    early = nn.Sequential(*(part for name, part in parts if name.split(".")[-1] in STAGES[:stages]))
    if not (holders := [layer for layer in early.modules() if _has_statistics(getattr(layer, "norm", None))]):
        return None
    originals: list[Any] = [layer.norm for layer in holders]
    for layer, norm in zip(holders, originals, strict=True):  # a frozen one cannot measure
        layer.norm = nn.BatchNorm2d(len(norm.weight), norm.eps, device=detector.device)
        layer.norm.load_state_dict(norm.state_dict(), strict=False)
    size = max(BATCH_PIXELS // detector.read(files[0])[0].numel(), LEAST_BATCH)
    count = max(len(files) // size, 1)
    batches = ([detector.read(file) for file in files[start::count]] for start in range(count))
    update_bn((detector.batch(_cropped_alike(images, detector)).tensor for images in batches), early.eval())
    for layer, norm in zip(holders, originals, strict=True):
        norm.load_state_dict(layer.get_submodule("norm").state_dict(), strict=False)
        layer.norm = norm
    return detector


def _has_statistics(norm: Any) -> bool:
    return getattr(norm, "running_mean", None) is not None and bool(norm.running_mean.any())


def _cropped_alike(images: Sequence[Tensor], detector: Detector) -> list[Tensor]:
    """Cut to one size that needs no padding, which would count among the statistics."""
    unit = max(detector.network.backbone.size_divisibility, 1)
    sides = (min(image.shape[axis] for image in images) for axis in (1, 2))
    size = [side // unit * unit or side for side in sides]
    return [center_crop(image, size) for image in images]
