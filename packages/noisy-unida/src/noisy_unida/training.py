"""A recipe's stages in order: clean the labels, train the heads, match the prototypes."""

from dataclasses import dataclass, replace

import numpy as np
from da_core import Options
from da_core.console import notes
from da_core.data import Array, Labelled, Unlabelled
from da_core.data.samples import Samples, embedded, require_classes, require_like_lengths
from da_core.models.linalg import one_hot
from da_core.report import Curves

from noisy_unida.default.label_noise import Cleaned, clean
from noisy_unida.default.open_set import Match, match, source_prototypes
from noisy_unida.model import Judgement, Model
from noisy_unida.recipes import Matching, Recipe


@dataclass(frozen=True)
class Outlook:
    """How the model sees the target and, if its heads decide, the source."""

    match: Match
    target: Judgement
    source: Judgement | None


@dataclass(frozen=True)
class Fitted:
    model: Model
    cleaned: Cleaned
    curves: Curves
    outlook: Outlook | None


def fit(
    source: Labelled[Samples, Array], target: Unlabelled[Samples] | None, recipe: Recipe, options: Options
) -> Fitted:
    """The source-only model or, given a target, the adapted one."""
    require_classes(source)
    count, device = len(source.classes), options.device
    encoder = recipe.encoder.pinned() if isinstance(source.inputs.items, list) else None
    frozen = embedded(source.inputs, encoder, device)
    lone = bool(np.bincount(source.labels).min() == 1)
    model = Model(recipe, source.classes, encoder, frozen.shape[1], source.inputs.columns, lone)
    home, away = source.inputs.items if model.finetunes else frozen, model.inputs(target, device) if target else None
    if target and isinstance(away, np.ndarray):
        require_like_lengths(away, frozen, target.origin)

    cleaned, curves = clean(frozen, source.labels, count, source.groups), Curves()
    if not cleaned.judged:
        notes.info("The source's classes overlap too much to judge its labels: none is a suspect.")
    given = one_hot(source.labels, count)
    # A trace of the given labels keeps a prototype for a class that cleaning has emptied.
    membership = 0.999 * cleaned.posterior + 0.001 * given if recipe.relabel else given
    if settings := recipe.divergence:
        from noisy_unida.learner import learn

        estimate = 0 if recipe.relabel else cleaned.noise_rate
        rate = estimate if settings.noise_rate is None else settings.noise_rate
        tuned = encoder if model.finetunes else None
        learner, curves = learn(home, membership.argmax(1), count, away, rate, settings, tuned, options)
        model = replace(model, learner=learner)

    x = model.features(home, device)
    if away is None:
        prototypes = source_prototypes(x, membership) if recipe.matching else None
        return Fitted(replace(model, prototypes=prototypes), cleaned, curves, None)
    y = model.features(away, device)
    matched = match(x, membership, y, recipe.matching or Matching(), options.seed)
    model = replace(model, prototypes=matched.prototypes if recipe.matching else None)
    return Fitted(
        model, cleaned, curves, Outlook(matched, model.judge(y), None if model.prototypes else model.judge(x))
    )
