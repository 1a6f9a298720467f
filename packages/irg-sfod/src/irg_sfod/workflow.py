"""The verbs' work, on the side where detectron2 can be imported."""

from pathlib import Path

import torch
from da_core import InputError, Options
from da_core.console import progress
from da_core.data.images import require_readable
from da_core.data.samples import in_content_order
from da_core.models.devices import pick_device
from da_core.settings import resolve
from da_core.storage.model_folder import prefixed
from da_core.training import Trainer

from irg_sfod import predictions, storage
from irg_sfod.boxes import check_classes
from irg_sfod.readers import TESTING, TRAINING, coco, labelled_images, plain_images
from irg_sfod.recipes import RECIPES


def train(source: Path, out: Path, options: Options) -> None:
    from irg_sfod.architectures import new_detector
    from irg_sfod.supervised import fit

    recipe, data = resolve(RECIPES, options), labelled_images(source, TRAINING)
    if not any(objects.counted.any() for objects in data.labels):
        raise InputError(f"{source}: holds no box to learn from. Give labelled images.")
    require_readable(data.inputs.items)
    boxes = [vars(objects) for objects in data.labels]
    trainer = Trainer.start(options, recipe.training, data.inputs.items, data.classes, boxes)
    detector = new_detector(data, recipe.training, trainer.device)
    fit(detector, data, recipe.training, trainer)
    storage.save(detector, out, recipe)


def adapt(
    model: Path, target: Path, out: Path, options: Options, weights: Path | None = None, classes: Path | None = None
) -> None:
    from irg_sfod.adaptation import adapted

    recipe, images = resolve(RECIPES, options), in_content_order(plain_images(target))
    require_readable(images.items)
    source = storage.load(model, pick_device(options.device), weights, classes)
    state = prefixed("source", source.network.state_dict())
    trainer = Trainer.start(options, recipe, images.items, source.config.dump(), state)
    detector, report = adapted(source, images.items, recipe, trainer)
    storage.save(detector, out, recipe, report)


def predict(
    model: Path, data: Path, out: Path, options: Options, weights: Path | None = None, classes: Path | None = None
) -> None:
    catalogue = coco.catalogue(data) if data.suffix.lower() == ".json" else None
    images = catalogue.images if catalogue else plain_images(data)
    detector = storage.load(model, pick_device(options.device), weights, classes)
    found = detector.detect(progress(images.items, "detecting"))
    if out.suffix.lower() != ".json":
        predictions.write_table(out, images.ids, found, detector.classes)
    elif not catalogue:
        numbers = {name: number for number, name in enumerate(detector.classes, 1)}
        predictions.write_results(out, images.ids, found, detector.classes, numbers)
    else:
        check_classes(detector.classes, list(catalogue.category_ids), data)
        predictions.write_results(out, catalogue.image_ids, found, detector.classes, catalogue.category_ids)


def evaluate(
    model: Path, data: Path, out: Path, options: Options, weights: Path | None = None, classes: Path | None = None
) -> None:
    """Predict on the images that labelled data is scored on, and no others."""
    truth = labelled_images(data, TESTING)
    detector = storage.load(model, pick_device(options.device), weights, classes)
    check_classes(detector.classes, truth.classes, data)
    found = detector.detect(progress(truth.inputs.items, "detecting"))
    predictions.write_table(out, truth.inputs.ids, found, detector.classes)


def export(model: Path, out: Path, options: Options, weights: Path | None = None, classes: Path | None = None) -> None:
    storage.export(storage.load(model, torch.device("cpu"), weights, classes), out)
