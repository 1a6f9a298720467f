"""The source-only model: embed the source, then train a head on it or take the user's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from da_core import AnyPath, InputError, Options
from da_core.console import notes
from da_core.data import Array, Labelled, Unlabelled
from da_core.data.samples import Samples, holds_slides, read_labelled, read_unlabelled, require_classes
from da_core.data.splits import TRAINING
from da_core.errors import NoLabelsError
from da_core.evaluation.classification import Predictions, class_scores
from da_core.models.logistic import fit_logistic

from fomo_shift.heads.user_head import column_names, load_head
from fomo_shift.io.slides import Slides, features, holds_images
from fomo_shift.model import Model
from fomo_shift.recipes import Recipe

Truth = Labelled[Samples, Array]
PROBE_ROWS, FOLDS, ENOUGH_HELD_OUT = 2048, 3, 5000


def read_source(path: AnyPath, head: str | None) -> tuple[Unlabelled[Samples], Truth | None]:
    """The source, and its labels if it has any and a head is wanted."""
    if head != "none":
        with suppress(NoLabelsError):
            truth = read_labelled(path, TRAINING)
            if head is None:
                require_classes(truth)
            return truth.inputs, truth
        notes.info("%s: no labels found, so no head is trained", path)
    return read_unlabelled(path), None


def bare_model(data: Unlabelled[Samples], recipe: Recipe, options: Options) -> tuple[Model, Array | Slides]:
    """A model with no head yet, and the source's embeddings."""
    if recipe.head.pooling == "attention" and not holds_slides(data):
        raise InputError(f"{data.origin}: attention pooling needs a folder with one tile embedding file a slide.")
    encoder = recipe.encoder.pinned() if holds_images(data) else None
    x = features(data, encoder, options.device, None)
    return Model(recipe, encoder, x.width if isinstance(x, Slides) else x.shape[1], data.columns, holds_slides(data)), x


def with_trained_head(model: Model, x: Array | Slides, truth: Truth, options: Options) -> Model:
    """Its score on its own domain comes from cross-validation, by group."""
    settings, count = model.recipe.head, len(truth.classes)
    if isinstance(x, Slides) and not model.attends:
        x = x.means

    def fitted(rows: Array) -> Callable[[Array], Array]:
        if not isinstance(part := _take(x, rows), Slides):
            return fit_logistic(part, truth.labels[rows], count, settings.c)
        from fomo_shift.heads.attention import fit_attention

        return fit_attention(part, truth.labels[rows], count, settings, options)

    model = replace(model, classes=truth.classes)
    splits = list(_folds(truth.groups, options.seed))
    if splits:
        answers = [replace(model, head=fitted(kept)).probabilities(_take(x, held)) for kept, held in splits]
        model = _scored(model, np.vstack(answers), truth, np.concatenate([held for _, held in splits]))
    return replace(model, head=fitted(np.arange(len(x))))


def with_user_head(model: Model, x: Array | Slides, truth: Truth | None, name: str, classes: Sequence[str]) -> Model:
    """Its score on the source is as it comes: it may have been trained there."""
    if model.attends:
        raise InputError("A head of your own gets each slide's mean. Leave out attention pooling, or use `transform`.")
    rows = np.unique(np.linspace(0, len(x) - 1, PROBE_ROWS).astype(int))
    probe = _take(x, rows)
    probe = probe.means if isinstance(probe, Slides) else probe
    head = load_head(name).calibrated(probe)
    probabilities = head(probe)
    model = replace(
        model,
        head=head,
        classes=column_names(
            name, probabilities, head.classes if set(classes) <= set(head.classes) else classes, truth, rows
        ),
    )
    return _scored(model, probabilities, truth, rows) if truth else model


def _scored(model: Model, probabilities: Array, truth: Truth, rows: Array) -> Model:
    part = replace(truth, labels=truth.labels[rows], groups=truth.groups[rows])
    scores = class_scores(Predictions.most_probable([], model.classes, probabilities), part)
    return replace(model, source_scores={name: value for name, value in scores.metrics.items() if np.isfinite(value)})


def _take(x: Array | Slides, rows: Array) -> Array | Slides:
    return Slides([x.files[row] for row in rows], x.width) if isinstance(x, Slides) else x[rows]


def _folds(groups: Array, seed: int) -> Iterator[tuple[Array, Array]]:
    """Rows to train on and rows to hold out, never splitting a group, until enough have been held out."""
    names, owner = np.unique(groups, return_inverse=True)
    fold = np.random.default_rng(seed).permutation(len(names))[owner] % FOLDS
    for index in range(min(FOLDS, len(names)) if len(names) > 1 else 0):
        if np.sum(fold < index) < ENOUGH_HELD_OUT:
            yield np.flatnonzero(fold != index), np.flatnonzero(fold == index)
