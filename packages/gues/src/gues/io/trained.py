"""The grader that `gues train` makes: a linear probe on a frozen encoder, or a fine-tuned network."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError, Options
from da_core.data import Array, Labelled
from da_core.models.encoder import Encoder
from da_core.models.logistic import fit_logistic
from da_core.storage.cache import fingerprint
from da_core.storage.model_folder import StoredModel, prefixed, under, unpacking
from scipy.special import softmax

from gues.io.black_box import BlackBox
from gues.io.calling import Calling
from gues.recipes import Recipe

EPSILON = 1e-5  # batch normalisation's


def fit(data: Labelled[list[Path], Array], recipe: Recipe, options: Options) -> BlackBox:
    # A stream asks about single arrays and whole folders alike, and must get the same answers.
    encoder = recipe.encoder.pinned().model_copy(update={"mixed_precision": False})
    if recipe.finetuning:
        from gues.paper.source_training import finetuned

        weights = finetuned(data, encoder, recipe.finetuning, options)
    else:
        x = encoder.embed(data.inputs.items, options.device)
        head = fit_logistic((x - x.mean(0)) / np.sqrt(x.var(0) + EPSILON), data.labels, len(data.classes), recipe.c)
        weights = {"neck.running_mean": x.mean(0), "neck.running_var": x.var(0)}
        weights |= {"head.weight": head.weights.T, "head.bias": head.bias}
    return _grader("the trained grader", encoder, data.classes, weights, options.device)


def restore(stored: StoredModel, device: str) -> BlackBox:
    with unpacking(folder := stored.folder):
        if (record := stored.details["grader"])["kind"] != "trained":
            raise InputError(f"{folder} holds what was learned about {record['name']}. Give that grader itself.")
        encoder = Encoder.stored(record["encoder"], folder)
        return _grader(str(folder), encoder, stored.details["classes"], under("grader", stored.weights), device)


def _grader(name: str, encoder: Encoder, classes: Sequence[str], weights: Mapping[str, Array], device: str) -> BlackBox:
    """`weights` are those of `networks.Classifier`. A frozen backbone is named, not stored."""

    @cache
    def network() -> Any:
        from gues.io.networks import Classifier

        return Classifier.restored(encoder, weights, device)

    def on_files(files: Sequence[Path]) -> Array:
        x = encoder.embed(files, device) - weights["neck.running_mean"]
        x = x / np.sqrt(weights["neck.running_var"] + EPSILON)
        return softmax(x @ weights["head.weight"].T + weights["head.bias"], axis=1)

    record = {"kind": "trained", "encoder": encoder.model_dump(), "digest": fingerprint(dict(weights))}
    calling = Calling(classes=classes, size=encoder.size, answers="logits")
    grader = BlackBox(name, lambda images: network().logits(images), calling, record, network)
    grader.weights, grader.fit = prefixed("grader", weights), encoder.fit
    grader.on_files = None if under("backbone", weights) else on_files
    return grader
