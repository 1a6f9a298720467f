"""A detectron2 Faster R-CNN, taken apart so that one pass through the backbone serves every loss."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain, groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from da_core.console import progress
from da_core.data.images import open_image, upright_size
from da_core.models.devices import autocast
from da_core.models.inference import by_batches
from da_core.training.loading import Loader
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.modeling.roi_heads import Res5ROIHeads
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_iou
from torchvision.transforms.v2.functional import pil_to_tensor

from irg_sfod.boxes import UNSURE, Detections
from irg_sfod.faster_rcnn.augmentation import Targets

# On a CPU, batches larger than this are no faster.
BATCH_PIXELS, READ_TOGETHER = 250_000, 8
BatchNorm = nn.modules.batchnorm._BatchNorm
type Picture = tuple[Tensor, tuple[int, int]]
"""An image as the detector reads it, and the width and height of its file."""


class Features(NamedTuple):
    """A batch as detectron2's `ImageList`, and the backbone's maps of it."""

    images: Any
    maps: dict[str, Tensor]


class Output(NamedTuple):
    """What a detector makes of one image: its proposals, best first, their features, and its detections."""

    proposals: Tensor
    regions: Tensor
    corners: Tensor
    labels: Tensor
    scores: Tensor


@dataclass(frozen=True)
class Detector:
    """`network` is detectron2's `GeneralizedRCNN`, C4 or FPN. Mask and keypoint heads are carried, and never run.

    With `mixed_precision` the backbone may run in bfloat16. Boxes never do: it cannot tell pixel 300 from 301.
    """

    config: CfgNode
    classes: tuple[str, ...]
    network: Any
    mixed_precision: bool = False

    @classmethod
    def build(cls, config: CfgNode, classes: Sequence[str], device: torch.device) -> Self:
        """With random weights. The first two stages never learn, as in detectron2's own recipes."""
        config = config.clone()
        config.MODEL.DEVICE = str(device)
        network = build_model(config).to(memory_format=torch.channels_last).eval()
        for name, weight in network.named_parameters():
            if {"stem", "res2", "mask_head", "keypoint_head"} & set(name.split(".")):
                weight.requires_grad_(False)
        return cls(config, tuple(classes), network)

    def copy(self) -> Self:
        return replace(self, network=copy.deepcopy(self.network))

    def fast(self) -> Self:
        return replace(self, mixed_precision=True)

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def classifier(self) -> nn.Linear:
        """From region features to class logits, background last."""
        return self.network.roi_heads.box_predictor.cls_score

    def scale(self, size: Sequence[int]) -> float:
        """From an image's size to the one that the config tests at."""
        shorter, longest = self.config.INPUT.MIN_SIZE_TEST, self.config.INPUT.MAX_SIZE_TEST
        return min(shorter / min(size), longest / max(size)) if shorter else 1

    def read(self, file: Path, zoom: float = 1) -> Tensor:
        scale = zoom * self.scale(size := upright_size(file))
        width, height = (max(int(side * scale + 0.5), 1) for side in size)
        image = open_image(file, at_least=2 * min(width, height))
        return pil_to_tensor(image.resize((width, height), Image.Resampling.BILINEAR))

    def batch(self, pixels: Sequence[Tensor]) -> Any:
        """The backbone's input, as detectron2's `ImageList`."""
        blue_first = self.config.INPUT.FORMAT == "BGR"
        images = self.network.preprocess_image([{"image": image.flip(0) if blue_first else image} for image in pixels])
        images.tensor = images.tensor.contiguous(memory_format=torch.channels_last)
        return images

    def features(self, pixels: Sequence[Tensor]) -> Features:
        images = self.batch(pixels)
        with autocast(self.device, self.mixed_precision):
            maps = self.network.backbone(images.tensor)
        return Features(images, {name: level.float() for name, level in maps.items()})

    def regions(self, features: Features, corners: Sequence[Tensor]) -> Tensor:
        """The box head's features of each image's boxes, one row a box."""
        heads, boxes = self.network.roi_heads, [Boxes(image) for image in corners]
        if isinstance(heads, Res5ROIHeads):
            return heads.res5(heads.pooler([features.maps[name] for name in heads.in_features], boxes)).mean((2, 3))
        maps = [features.maps[name] for name in heads.box_in_features]
        return heads.box_head(heads.box_pooler(maps, boxes)).flatten(1)

    @torch.no_grad()
    def run(self, pixels: Sequence[Tensor]) -> list[Output]:
        self.network.eval()
        features, predictor = self.features(pixels), self.network.roi_heads.box_predictor
        proposals, _ = self.network.proposal_generator(*features)
        corners = [image.proposal_boxes.tensor for image in proposals]
        regions = self.regions(features, corners)
        found, _ = predictor.inference(predictor(regions), proposals)
        found = [image[image.pred_boxes.nonempty()] for image in found]
        return [
            Output(boxes, rows, image.pred_boxes.tensor, image.pred_classes, image.scores)
            for boxes, rows, image in zip(corners, regions.split(list(map(len, corners))), found, strict=True)
        ]

    def detect(self, files: Sequence[Path], zoom: float = 1, mirror: bool = False) -> Iterator[Detections]:
        """Detections in each file's own pixels. Where a pass takes little memory, each core gets its own images."""

        def read(file: Path) -> Picture:
            return self.read(file, zoom), upright_size(file)

        def work(part: Sequence[Path]) -> list[Detections]:
            return list(self._detect(map(read, part), mirror))

        is_light = 0 < zoom * self.config.INPUT.MIN_SIZE_TEST <= BATCH_PIXELS**0.5
        is_light &= not isinstance(self.network.roi_heads, Res5ROIHeads)
        if is_light and self.device.type == "cpu" and len(files) >= READ_TOGETHER * torch.get_num_threads():
            return chain.from_iterable(by_batches(work, list(batched(files, READ_TOGETHER)), self.device, "detecting"))
        return self._detect(chain.from_iterable(progress(Loader.over(read, files, READ_TOGETHER), "detecting")), mirror)

    def _detect(self, loaded: Iterable[Picture], mirror: bool) -> Iterator[Detections]:
        """Only images of one size share a batch: padding would make a result depend on the images beside it."""
        for (height, width), alike in groupby(loaded, lambda image: image[0].shape[1:]):
            for batch in batched(alike, max(BATCH_PIXELS // (height * width), 1)):
                outputs = self.run([pixels.flip(2) if mirror else pixels for pixels, _ in batch])
                for output, (_, size) in zip(outputs, batch, strict=True):
                    corners, labels, scores = (part.numpy(force=True) for part in output[2:])
                    corners = corners[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0] if mirror else corners
                    yield Detections(corners * ([size[0] / width, size[1] / height] * 2), labels, scores)

    def losses(
        self, features: Features, examples: Sequence[Targets], untaught: Sequence[int] = ()
    ) -> dict[str, Tensor]:
        """Faster R-CNN's four terms, in which nothing that overlaps an unsure region counts as background.

        The classes in `untaught` are not told from the background, so nothing is learnt about them.
        """
        targets, unsure = [], []
        for example, size in zip(examples, features.images.image_sizes, strict=True):
            corners, labels = (part.to(self.device) for part in example)
            sure = labels != UNSURE
            targets.append(Instances(size, gt_boxes=Boxes(corners[sure]), gt_classes=labels[sure]))
            unsure.append(corners[~sure])
        heads = self.network.roi_heads
        with EventStorage():
            proposals, losses = self._propose(features, targets, unsure)
            sampled = []
            for image, spared in zip(heads.label_and_sample_proposals(proposals, targets), unsure, strict=True):
                clear = ~_touches(image.proposal_boxes.tensor, spared, heads.proposal_matcher)
                sampled.append(image[clear | (image.gt_classes < heads.num_classes)])
            regions = self.regions(features, [image.proposal_boxes.tensor for image in sampled])
            logits, deltas = heads.box_predictor(regions)
            if untaught:
                background = logits[:, [*untaught, -1]].logsumexp(1, keepdim=True)
                logits = torch.cat([logits[:, :-1], background], 1)
                logits[:, untaught] = -1e4
            return losses | heads.box_predictor.losses((logits, deltas), sampled)

    def _propose(
        self, features: Features, targets: Sequence[Instances], unsure: Sequence[Tensor]
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """The proposal network's training pass. Its own `forward` has no way to leave regions out."""
        rpn = self.network.proposal_generator
        maps = [features.maps[name] for name in rpn.in_features]
        anchors = rpn.anchor_generator(maps)
        logits, deltas = rpn.rpn_head(maps)
        logits = [level.permute(0, 2, 3, 1).flatten(1) for level in logits]
        deltas = [level.permute(0, 2, 3, 1).reshape(len(level), -1, 4) for level in deltas]
        labels, matched = rpn.label_and_sample_anchors(anchors, targets)
        for image, spared in zip(labels, unsure, strict=True):
            image[(image == 0) & _touches(Boxes.cat(anchors).tensor, spared, rpn.anchor_matcher)] = -1
        losses = rpn.losses(anchors, logits, labels, deltas, matched)
        return rpn.predict_proposals(anchors, logits, deltas, features.images.image_sizes), losses


def _touches(corners: Tensor, regions: Tensor, matcher: Any) -> Tensor:
    """Which boxes `matcher` would not call background, were the regions objects."""
    return matcher(box_iou(regions, corners))[1] != 0
