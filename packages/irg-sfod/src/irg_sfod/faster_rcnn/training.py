"""Training a detector on labelled images."""

from collections.abc import Mapping

from da_core import Options
from da_core.training import DivergedError, Trainer
from torch import Tensor

from irg_sfod.boxes import LabelledImages
from irg_sfod.faster_rcnn.architectures import new_detector
from irg_sfod.faster_rcnn.conversion import saved
from irg_sfod.faster_rcnn.optimiser import GuardedOptimiser, batches
from irg_sfod.faster_rcnn.sampling import Examples, detection_losses
from irg_sfod.io.models import SavedDetector
from irg_sfod.recipes import MOST_SKIPPED, Training

STEPS_ON_IMAGES, STEPS_ON_CROPS = 400, 800


def train(data: LabelledImages, training: Training, options: Options, identity: str) -> SavedDetector:
    trainer = Trainer.start(options, identity)
    detector = new_detector(data, training, trainer.device).fast()
    examples = Examples.of(detector, data, training.views)
    steps = training.steps or (STEPS_ON_CROPS if examples.side else STEPS_ON_IMAGES)
    order = batches(len(data), steps, training.batch)
    optimiser = GuardedOptimiser(detector.network.train(), training.optimiser, steps)

    def step(index: int) -> Mapping[str, Tensor]:
        losses = optimiser.step(index, lambda: detection_losses(detector, examples.batch(order[index])))
        if optimiser.skipped > MOST_SKIPPED:
            raise DivergedError(f"Training diverged by step {index}. Lower training.optimiser.rate.")
        return losses

    trainer.run("train", step, steps, [detector.network, optimiser.inner])
    return saved(detector)
