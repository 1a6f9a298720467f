"""The two detectors that `train` makes, from detectron2's stock parts and timm's ImageNet weights."""

import re
from typing import Any

import numpy as np
import torch
from da_core import InputError
from da_core.data import Array
from da_core.data.images import upright_size
from da_core.models.backbones import load_backbone
from detectron2.config import CfgNode, get_cfg

from irg_sfod.boxes import LabelledImages, areas
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.faster_rcnn.sampling import crop_side, largest
from irg_sfod.io.checkpoints import load_exactly
from irg_sfod.recipes import Training

# ResNet with a three-level, 64-channel pyramid and small heads. Its normalisation is live, so that it
# records the source's statistics.
SLIM = {
    "BACKBONE": {"NAME": "build_resnet_fpn_backbone", "FREEZE_AT": 0},
    "RESNETS": {"NORM": "BN", "OUT_FEATURES": ["res3", "res4", "res5"]},
    "FPN": {"IN_FEATURES": ["res3", "res4", "res5"], "OUT_CHANNELS": 64},
    "ANCHOR_GENERATOR": {"SIZES": [[16, 26], [42, 68], [110, 180]]},
    "RPN": {"IN_FEATURES": ["p3", "p4", "p5"], "BATCH_SIZE_PER_IMAGE": 128},
    "ROI_HEADS": {
        "NAME": "StandardROIHeads",
        "IN_FEATURES": ["p3"],
        "BATCH_SIZE_PER_IMAGE": 64,
        "POSITIVE_FRACTION": 0.5,
    },
    "ROI_BOX_HEAD": {
        "NAME": "FastRCNNConvFCHead",
        "NUM_FC": 2,
        "FC_DIM": 256,
        "POOLER_RESOLUTION": 5,
        "POOLER_SAMPLING_RATIO": 2,
        "CLS_AGNOSTIC_BBOX_REG": True,
    },
}
# For small objects, the heads read the pyramid one level lower.
FINE = {
    "RESNETS": {"OUT_FEATURES": ["res2", "res3", "res4", "res5"]},
    "FPN": {"IN_FEATURES": ["res2", "res3", "res4", "res5"]},
    "RPN": {"IN_FEATURES": ["p2", "p3", "p4"]},
    "ROI_HEADS": {"IN_FEATURES": ["p2"], "BATCH_SIZE_PER_IMAGE": 48},
}
# The paper's detector is detectron2's default but for these.
C4 = {"ANCHOR_GENERATOR": {"SIZES": [[128, 256, 512]]}, "RPN": {"POST_NMS_TOPK_TEST": 300}}

# Blocks in each stage, and the channels of the first.
DEPTHS = {"2-2-2-2/64": 18, "3-4-6-3/64": 34, "3-4-6-3/256": 50, "3-4-23-3/256": 101}
SMALLEST_OBJECT, SIZES = 14, (128, 512)


def new_detector(data: LabelledImages, training: Training, device: torch.device) -> Detector:
    """An untrained detector for the classes of `data`, with an ImageNet backbone."""
    resnet: Any = load_backbone(training.backbone)
    config = get_cfg()
    config.MODEL.merge_from_other_cfg(CfgNode(SLIM if training.architecture == "slim" else C4))
    corners, labels, shapes = _relative_sizes(data)
    sides = areas(corners) ** 0.5
    size = training.size or suitable_size(sides, labels)
    if training.architecture == "slim":
        _make_room(config, data)
        if crop_side(size * corners, labels, size**2 * float(np.median(shapes))):
            _look_closer(config, size * sides, labels)
    _match_backbone(config, resnet, training)
    config.MODEL.ROI_HEADS.NUM_CLASSES = len(data.classes)
    config.INPUT.MIN_SIZE_TRAIN, config.INPUT.MIN_SIZE_TEST = (size,), size
    config.INPUT.MAX_SIZE_TRAIN = config.INPUT.MAX_SIZE_TEST = size * 1333 // 600
    detector = Detector.build(config, data.classes, device)
    state = detector.network.state_dict()
    pretrained = {_renamed(name, training): value for name, value in resnet.state_dict().items()}
    load_exactly(detector.network, state | pretrained, training.backbone)
    return detector


def suitable_size(sides: Array, labels: Array) -> int:
    """The shorter side at which the typical object of the smallest class is about as large as the smallest anchor."""
    smallest = min(np.median(sides[labels == label]) for label in np.unique(labels))
    return int(np.clip(32 * round(SMALLEST_OBJECT / smallest / 32), *SIZES))


def _relative_sizes(data: LabelledImages) -> tuple[Array, Array, Array]:
    """Each box and its label, and each image's area, where an image's shorter side is 1."""
    sizes = np.array([upright_size(file) for file in data.inputs.items])
    corners = [image.corners / side for image, side in zip(data.labels, sizes.min(1), strict=True)]
    return np.concatenate(corners), np.concatenate([image.labels for image in data.labels]), sizes.max(1) / sizes.min(1)


def _look_closer(config: CfgNode, sides: Array, labels: Array) -> None:
    """Anchors spread evenly over the boxes' sizes, two a level. Small objects are missed by few proposals."""
    config.MODEL.merge_from_other_cfg(CfgNode(FINE))
    low, high = np.quantile(sides, [0.05, 0.99]).clip(4)
    anchors = np.geomspace(low, max(high, largest(sides, labels)), 6).round(1)
    config.MODEL.ANCHOR_GENERATOR.SIZES = anchors.reshape(3, 2).tolist()
    config.MODEL.RPN.PRE_NMS_TOPK_TEST *= 3
    config.MODEL.RPN.POST_NMS_TOPK_TEST *= 3


def _make_room(config: CfgNode, data: LabelledImages) -> None:
    """Proposals cost time, so keep only as many as the fullest images need."""
    count = int(np.clip(4 * np.percentile([len(image.labels) for image in data.labels], 95), 64, 2000))
    rpn = config.MODEL.RPN
    rpn.POST_NMS_TOPK_TRAIN = rpn.POST_NMS_TOPK_TEST = count
    rpn.PRE_NMS_TOPK_TRAIN = rpn.PRE_NMS_TOPK_TEST = 2 * count
    config.TEST.DETECTIONS_PER_IMAGE = max(count // 2, 100)


def _match_backbone(config: CfgNode, resnet: Any, training: Training) -> None:
    blocks = "-".join(str(len(getattr(resnet, f"layer{stage}", ()))) for stage in (1, 2, 3, 4))
    channels = resnet.num_features // 8
    depth = DEPTHS.get(f"{blocks}/{channels}", 0)
    if depth < (50 if training.architecture == "c4" else 18):
        raise InputError(f"{training.backbone} does not suit. Give a plain ResNet: 50 or 101, or for slim 18 or 34.")
    # timm's ResNets stride in their 3 × 3 convolutions and read scaled RGB, unlike detectron2's own.
    resnets = config.MODEL.RESNETS
    resnets.DEPTH, resnets.RES2_OUT_CHANNELS, resnets.STRIDE_IN_1X1 = depth, channels, False
    config.INPUT.FORMAT = "RGB"
    config.MODEL.PIXEL_MEAN, config.MODEL.PIXEL_STD = (
        [255 * value for value in resnet.pretrained_cfg[key]] for key in ("mean", "std")
    )


def _renamed(name: str, training: Training) -> str:
    """detectron2's name for a weight of a timm ResNet."""
    name = re.sub(r"bn(\d)", r"conv\1.norm", name)
    name = name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
    name = f"res{int(name[5]) + 1}{name[6:]}" if name.startswith("layer") else f"stem.{name}"
    if training.architecture == "slim":
        return f"backbone.bottom_up.{name}"
    return f"roi_heads.{name}" if name.startswith("res5") else f"backbone.{name}"
