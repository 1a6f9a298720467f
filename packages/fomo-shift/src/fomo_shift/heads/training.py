"""Giving a model its head, trained or the user's, and scoring that on the source."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from da_core import InputError, Options
from da_core.data import Array, Labelled, Unlabelled
from da_core.data.samples import Samples
from da_core.evaluation.classification import Predictions, class_scores
from da_core.models.logistic import fit_logistic

from fomo_shift.heads.user_head import UserHead, column_names
from fomo_shift.io.slides import Slides, pooled
from fomo_shift.model import Model

type Truth = Labelled[Samples, Array]
type Source = Truth | Unlabelled[Samples]
PROBE_ROWS, PROBE_SLIDES, FOLDS, ENOUGH_HELD_OUT = 2048, 32, 3, 5000


def with_trained_head(model: Model, x: Array | Slides, truth: Truth, options: Options) -> Model:
    """Its score on its own domain comes from cross-validation, by group."""
    from sklearn.model_selection import GroupKFold

    settings, count = model.recipe.head, len(truth.classes)
    x = x if model.attends else pooled(x)

    def fitted(rows: Array) -> Callable[[Array], Array]:
        if not isinstance(part := x[rows], Slides):
            return fit_logistic(part, truth.labels[rows], count, settings.c)
        from fomo_shift.heads.attention import fit_attention

        return fit_attention(part, truth.labels[rows], count, settings, options)

    model = replace(model, classes=truth.classes)
    if (groups := len(np.unique(truth.groups))) > 1:
        folds = GroupKFold(min(FOLDS, groups), shuffle=True, random_state=options.seed)
        splits = list(folds.split(truth.labels, groups=truth.groups))[: math.ceil(FOLDS * ENOUGH_HELD_OUT / len(x))]
        answers = [replace(model, head=fitted(kept)).classify([], x[held]).scores for kept, held in splits]
        model = _scored(model, np.vstack(answers), truth, np.concatenate([held for _, held in splits]))
    return replace(model, head=fitted(np.arange(len(x))))


def with_user_head(model: Model, x: Array | Slides, truth: Truth | None, head: UserHead, classes: str | None) -> Model:
    if model.attends and not head.bag:
        raise InputError("--head gets each slide's mean. Leave out attention pooling, or give the head as --model.")
    rows, given = some_rows(len(x), PROBE_SLIDES if head.bag else PROBE_ROWS), classes.split(",") if classes else []
    parts = list(x[rows]) if head.bag else [pooled(x[rows])]
    head = head.calibrated(*parts)
    names = head.classes if set(given) <= set(head.classes) else given
    return with_names(replace(model, head=head), head.name, np.vstack(list(map(head, parts))), names, truth, rows)


def with_names(
    model: Model, name: str, probabilities: Array, given: Sequence[str], truth: Truth | None, rows: Array
) -> Model:
    """The user's model with its class names. Its score on the source is as it comes: it may have been trained there."""
    model = replace(model, classes=column_names(name, probabilities, given, truth, rows))
    return _scored(model, probabilities, truth, rows) if truth else model


def inputs_of(source: Source) -> Unlabelled[Samples]:
    return source.inputs if isinstance(source, Labelled) else source


def some_rows(count: int, most: int = PROBE_ROWS) -> Array:
    return np.unique(np.linspace(0, count - 1, most).astype(int))


def _scored(model: Model, probabilities: Array, truth: Truth, rows: Array) -> Model:
    part = replace(truth, labels=truth.labels[rows], groups=truth.groups[rows])
    scores = class_scores(Predictions.most_probable([], model.classes, probabilities), part)
    return replace(model, source_scores={name: value for name, value in scores.metrics.items() if np.isfinite(value)})
