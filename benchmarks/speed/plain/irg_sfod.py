"""One step of the instance relation graph on a stock detectron2 model; each backbone runs once."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import Instances
from detectron2.utils.events import EventStorage
from irg_sfod.paper.losses import graph_contrast, graph_distillation, positive_pairs
from irg_sfod.paper.networks import GraphHeads
from torch import Tensor


def losses(
    student: Any, teacher: Any, heads: GraphHeads, weak: Sequence[Tensor], strong: Sequence[Tensor], threshold: float
) -> dict[str, Tensor]:
    with torch.no_grad():
        images = teacher.preprocess_image([{"image": pixels} for pixels in weak])
        maps = teacher.backbone(images.tensor)
        proposals, _ = teacher.proposal_generator(images, maps)
        found, _ = teacher.roi_heads(images, maps, proposals)
    sure = [image[(image.scores > threshold) & image.pred_boxes.nonempty()] for image in found]
    labels = [Instances(image.image_size, gt_boxes=image.pred_boxes, gt_classes=image.pred_classes) for image in sure]
    own = student.backbone((views := student.preprocess_image([{"image": pixels} for pixels in strong])).tensor)
    with EventStorage():
        boxes, terms = student.proposal_generator(views, own, labels)
        terms |= student.roi_heads(views, own, boxes, labels)[1]

    with torch.no_grad():
        taught = _regions(teacher, maps, proposals)
    of_student, of_teacher = (model.roi_heads.box_predictor.cls_score for model in (student, teacher))
    distillation, contrast = [], []
    for f_s, f_t in zip(_regions(student, own, proposals), taught, strict=True):
        r_s, r_t = heads.graph.relations(f_s), heads.graph.relations(f_t)
        after = of_student(heads.graph(f_s, r_s)), of_teacher(heads.graph(f_t, r_t))
        distillation.append(graph_distillation(of_student(f_s), of_teacher(f_t), *after))
        contrast.append(graph_contrast(heads.anchor(f_s), heads.other(f_s), positive_pairs(r_s)))
    return terms | {
        "loss_distillation": torch.stack(distillation).mean(),
        "loss_contrast": torch.stack(contrast).mean(),
    }


def _regions(model: Any, maps: dict[str, Tensor], proposals: Sequence[Instances]) -> Sequence[Tensor]:
    heads = model.roi_heads
    pooled = heads.box_pooler([maps[name] for name in heads.box_in_features], [p.proposal_boxes for p in proposals])
    return heads.box_head(pooled).split([len(image) for image in proposals])
