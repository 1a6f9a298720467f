"""irg-sfod's step and `predict` against stock detectron2. It runs in the interpreter that has detectron2."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from speed.cases import Case, Contest, close, each_close
from speed.encoders import untrained

THRESHOLD = 0.3


def step(folder: Path, small: bool) -> Contest:
    """The default detector, untrained, under the paper's losses. The answer is each loss, and the gradient."""
    from da_core.data.splits import TRAINING
    from irg_sfod.faster_rcnn.architectures import new_detector
    from irg_sfod.faster_rcnn.augmentation import StrongView
    from irg_sfod.io.images import labelled_images
    from irg_sfod.paper.algorithm import MeanTeacher
    from irg_sfod.recipes import RECIPES, Labels, Training
    from irg_sfod.synthetic import write_domain

    from speed.plain import irg_sfod as plain

    backbone = untrained("resnet18", folder, zero_init_last=False)
    data = labelled_images(write_domain(folder / "images", 4, fog=False), TRAINING)
    detector = new_detector(data, Training(backbone=backbone, size=64 if small else 256), torch.device("cpu"))
    labels = Labels(rule="fixed", threshold=THRESHOLD, unsure=1)
    teaching = MeanTeacher(detector, settings := RECIPES["paper"].teaching.model_copy(update={"labels": labels}))
    weak = [detector.read(file) for file in data.inputs.items]
    strong = [StrongView.of(pixels, settings.views) for pixels in weak]
    stock: Any = copy.deepcopy(teaching).to(memory_format=torch.contiguous_format)

    def answer(losses: dict[str, Tensor], learner: torch.nn.Module) -> tuple[Tensor, Tensor]:
        terms = torch.stack([losses[name] for name in sorted(losses)])
        gradients = torch.autograd.grad(terms.sum(), [p for p in learner.parameters() if p.requires_grad])
        return terms.detach(), torch.stack([gradient.norm() for gradient in gradients])

    def ours() -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        return answer(teaching.losses(weak, strong), teaching)

    def theirs() -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        student, teacher, pixels = stock.student.network, stock.teacher.network, [view.pixels for view in strong]
        return answer(plain.losses(student, teacher, stock.heads, weak, pixels, THRESHOLD), stock)

    def passes() -> None:
        """The two backbones, and the student's gradient."""
        with torch.no_grad():
            teaching.teacher.features(weak)
        torch.stack([level.sum() for level in teaching.student.features(weak).maps.values()]).sum().backward()

    return Contest(ours, {"plain transcription": theirs}, each_close(1e-3), passes)


def predicting(folder: Path, small: bool) -> Contest:
    """A briefly trained default detector, loaded on both sides. The answer is each image's sum of scores."""
    import irg_sfod
    from detectron2.data.detection_utils import read_image
    from detectron2.engine import DefaultPredictor
    from irg_sfod.faster_rcnn.conversion import built
    from irg_sfod.synthetic import write_domain

    training = {"backbone": untrained("resnet18", folder), "size": 64 if small else 320, "steps": 10, "batch": 1}
    options = irg_sfod.Options(settings={"training": training}, device="cpu")
    model: Any = irg_sfod.train(write_domain(folder / "images", 4 if small else 100, fog=False), options=options)
    files, stock = sorted((folder / "images").rglob("*.jpg")), DefaultPredictor((ready := built(model, "cpu")).config)
    stock.model.load_state_dict(ready.network.state_dict())

    def ours() -> list[float]:
        return [found.scores.sum() for found in irg_sfod.predict(model, folder / "images", options=options).images]

    def theirs() -> list[float]:
        return [stock(read_image(file, "BGR"))["instances"].scores.sum().item() for file in files]

    return Contest(ours, {"DefaultPredictor": theirs}, close(0.02))


CASES = [
    Case("irg-sfod/predict", "`predict` on 100 images at 320 px", predicting, 2, needs_detectron2=True),
    Case("irg-sfod/step", "losses and gradients of one step, 4 images of 256 px", step, 2, needs_detectron2=True),
]
