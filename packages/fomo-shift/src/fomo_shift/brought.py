"""The model that the user brings to `adapt`: a classifier of images, of rows or of slides."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError, Predictor
from da_core.console import notes
from da_core.data import Labelled, Unlabelled
from da_core.data.arrays import is_path
from da_core.data.samples import Samples, holds_slides
from da_core.models.user_models import imported, is_foreign, made, require_onnx

from fomo_shift.heads.brought import EXPORTERS, brought_head, is_module, storable
from fomo_shift.heads.training import Source, inputs_of, some_rows, with_names, with_user_head
from fomo_shift.heads.user_head import UserHead, name_of
from fomo_shift.io.slides import Slides, features, pooled
from fomo_shift.model import Model
from fomo_shift.recipes import Recipe

SCORED_IMAGES = 200


def is_brought(model: Any) -> bool:
    """Whether `model` is anything but one of ours."""
    if not is_path(model):
        return not isinstance(model, Predictor)
    if (path := Path(model)).is_dir():
        return is_foreign(path)
    return path.is_file() or (isinstance(model, str) and bool(re.search("[:/.]", model)) and not path.is_absolute())


def brought_model(given: Any, source: Source | None, recipe: Recipe, arguments: Any, device: str) -> Model:
    if arguments.encoder or arguments.head not in (None, "none"):
        raise InputError("--model is a whole classifier. Leave out --encoder and --head, or it.")
    found, data = _resolved(given), None if source is None else inputs_of(source)
    name = name_of(given)
    if data is not None and (holds_slides(data) or not isinstance(data.items, list)):
        if arguments.preprocess or (is_path(found) and not Path(found).is_file()):
            raise InputError(
                f"{data.origin}: holds embeddings, for which {name} is no model. Give images, or as --model a folder "
                "from train, module:function or an .onnx file."
            )
        return _of_embeddings(found, name, source, data, recipe, arguments.classes)
    if not (is_module(found) or (is_path(found) and not Path(found).is_file())):
        if data is None:
            raise InputError(f"{name}: keeps no statistics of its own data. Give some of that data as --source.")
        raise InputError(
            f"{name}: to adapt to images, give a torch module, or a timm or transformers model. For a head on an "
            "encoder's embeddings, use --head; for a model that you can only ask, gues."
        )
    return _of_images(found, name, source, recipe, arguments, device)


def _resolved(given: Any) -> Any:
    """A path, a name or an object. A function that needs no argument makes the model."""
    if is_path(given) and Path(given).is_file():
        if Path(given).suffix.lower() != ".onnx":
            raise InputError(
                f"{given}: is not opened, since such a file can run code. Give a model's folder, or load it in a "
                "function of your own and name that as module:function."
            )
        return Path(given)
    if isinstance(given, str) and re.fullmatch(r"[\w.]{2,}:[\w.]+", given) and not Path(given).exists():
        given = imported(given)
    return made(given)


def _of_images(found: Any, name: str, source: Source | None, recipe: Recipe, arguments: Any, device: str) -> Model:
    from da_core.models.classifiers import load_classifier

    from fomo_shift.network.encoder import TorchNetwork

    if is_module(found):
        require_onnx(name, "fomo-shift", EXPORTERS)
    classifier = load_classifier(found, arguments.preprocess and _resolved(arguments.preprocess), name)
    own, count = classifier.classes, len(classifier.head.bias)
    given = arguments.classes.split(",") if arguments.classes else []
    names = own if set(given) <= set(own) else given
    if names and isinstance(source, Labelled) and not set(source.classes) <= set(names):
        notes.info("%s: its labels are not the classes of %s, and are not used", source.inputs.origin, name)
        source = source.inputs
    model = Model(recipe, TorchNetwork(classifier), len(classifier.head.weights), (), False, classifier.head)
    if not isinstance(source, Labelled):
        return with_names(model, name, np.zeros((0, count)), names, None, np.arange(0))
    rows = some_rows(len(source), SCORED_IMAGES)
    x = model.features(source.inputs.take(rows), device)
    return with_names(model, name, classifier.head(pooled(x)), names, source, rows)


def _of_embeddings(
    found: Any, name: str, source: Source | None, data: Unlabelled[Samples], recipe: Recipe, classes: str | None
) -> Model:
    """Of slides, scikit-learn gets the mean. Anything else gets the bag of tiles."""
    x = features(data, None, "cpu")
    if bag := isinstance(x, Slides) and not hasattr(found, "predict_proba"):
        recipe = recipe.model_copy(update={"head": recipe.head.model_copy(update={"pooling": "attention"})})
    rows = x.tiles(0) if isinstance(x, Slides) and bag else np.asarray(pooled(x[some_rows(len(x))]), np.float32)
    head = brought_head(found, name, rows, data.columns, bag)
    model = Model(recipe, None, rows.shape[1], data.columns, holds_slides(data))
    model = with_user_head(model, x, source if isinstance(source, Labelled) else None, head, classes)
    if hasattr(found, "predict_proba") and isinstance(model.head, UserHead):
        return replace(model, head=storable(found, model.head, rows, data.columns))
    return model
