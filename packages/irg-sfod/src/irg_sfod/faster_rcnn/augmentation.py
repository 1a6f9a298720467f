"""The weak and strong views of an image. Pixels are uint8, 3 × H × W, RGB. Chance comes from torch's generator."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_area, clip_boxes_to_image
from torchvision.transforms import v2

from irg_sfod.boxes import UNSURE
from irg_sfod.recipes import Views

# The boxes to learn from in one image (N × 4), and their labels (N).
type Targets = tuple[Tensor, Tensor]

LEAST_VISIBLE, BLUR_RADIUS = 0.4, 4

_COLOUR = v2.Compose(
    [
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(2 * BLUR_RADIUS + 1, (0.1, 2))], 0.5),
    ]
)
_ERASE = v2.Compose(
    [
        v2.RandomErasing(0.7, (0.05, 0.2), (0.3, 3.3), value=1),
        v2.RandomErasing(0.5, (0.02, 0.2), (0.1, 6), value=1),
        v2.RandomErasing(0.3, (0.02, 0.2), (0.05, 8), value=1),
    ]
)


@dataclass(frozen=True)
class StrongView:
    """An altered image, in which a point p of the original lies at p · scale + offset.

    `plain` is the same view in its own colours.
    """

    pixels: Tensor
    scale: Tensor
    offset: Tensor
    plain: Tensor

    @classmethod
    def of(cls, pixels: Tensor, views: Views, side: int | None = None, focus: Tensor | None = None) -> Self:
        """Of the original's size, or a crop of at most `side` that holds the box `focus`."""
        whole = torch.tensor(pixels.shape[1:])
        zoomed = (whole * views.zoom ** (2 * torch.rand(()) - 1)).round().long().clamp_min(1)
        size, place = whole.clamp(max=side) if side else whole, torch.rand(2)
        before = (play := size - zoomed) * place
        if side and focus is not None:
            centre = focus.view(2, 2).mean(0).flip(0) * zoomed / whole
            before = (size * (0.15 + 0.7 * place) - centre).clamp(play.clamp(max=0), play.clamp(min=0))
        before = before.round().long()
        (top, left), (bottom, right) = before.tolist(), (size - zoomed - before).tolist()
        fill = pixels[:, ::4, ::4].float().mean((1, 2)).round().tolist()
        cut = [min(margin, 0) for margin in (left, right, top, bottom)]
        added = [max(margin, 0) for margin in (left, top, right, bottom)]
        plain = pixels = v2.functional.pad(F.pad(v2.functional.resize(pixels, zoomed.tolist()), cut), added, fill)
        if views.colour and size.min() > BLUR_RADIUS:
            pixels = _COLOUR(pixels)
        if views.erase:
            erased = _ERASE(torch.zeros_like(pixels[:1])).bool()
            pixels = torch.where(erased, torch.randint_like(pixels, 256), pixels)
        return cls(pixels, (zoomed / whole).flip(0).repeat(2), before.flip(0).repeat(2), plain)

    def place(self, corners: Tensor) -> tuple[Tensor, Tensor]:
        """Where boxes of the original lie in this view, and the share of each that is still in the frame."""
        moved = corners * self.scale.to(corners) + self.offset.to(corners)
        clipped = clip_boxes_to_image(moved, self.pixels.shape[1:])
        return clipped, box_area(clipped) / box_area(moved).clamp_min(1e-9)

    def targets(self, corners: Tensor, labels: Tensor) -> Targets:
        corners, visible = self.place(corners)
        return corners[visible > 0], labels.where(visible >= LEAST_VISIBLE, UNSURE)[visible > 0]


def mirrored(pixels: Tensor, corners: Tensor) -> tuple[Tensor, Tensor]:
    x0, y0, x1, y1 = corners.unbind(1)
    return pixels.flip(2), torch.stack([pixels.shape[2] - x1, y0, pixels.shape[2] - x0, y1], 1)


def flips(views: Views) -> bool:
    """Whether to mirror the next image."""
    return views.flip and bool(torch.rand(()) < 0.5)
