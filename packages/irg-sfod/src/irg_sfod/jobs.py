"""The work that needs detectron2. `worker.call` runs it, on inputs that have been read and checked."""

from pathlib import Path

import torch
from da_core import Options
from da_core.console import progress
from da_core.models.devices import pick_device
from da_core.training import Trainer

from irg_sfod import storage
from irg_sfod.boxes import Detections, LabelledImages
from irg_sfod.models import SavedDetector
from irg_sfod.recipes import Recipe


def train(data: LabelledImages, out: Path, recipe: Recipe, options: Options) -> None:
    from irg_sfod.architectures import new_detector
    from irg_sfod.supervised import fit

    boxes = [vars(objects) for objects in data.labels]
    trainer = Trainer.start(options, recipe.training, data.inputs.items, data.classes, boxes)
    detector = new_detector(data, recipe.training, trainer.device)
    fit(detector, data, recipe.training, trainer)
    storage.save(detector, out, recipe)


def adapt(model: SavedDetector, files: list[Path], out: Path, recipe: Recipe, options: Options) -> None:
    from irg_sfod.adaptation import adapted

    source = storage.built(model, pick_device(options.device))
    trainer = Trainer.start(options, recipe, files, source.config.dump(), model.weights)
    detector, report = adapted(source, files, recipe, trainer)
    storage.save(detector, out, recipe, report)


def detect(model: SavedDetector, files: list[Path], device: str) -> list[Detections]:
    return list(storage.built(model, pick_device(device)).detect(progress(files, "detecting")))


def export(model: SavedDetector, out: Path) -> None:
    storage.export(storage.built(model, torch.device("cpu")), out)


completed = storage.completed
