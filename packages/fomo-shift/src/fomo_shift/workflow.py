"""What the verbs do, from the user's files to the files that they get."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from da_core import AnyPath, InputError, Options
from da_core.data import Array, Unlabelled
from da_core.data.samples import (
    Samples,
    in_content_order,
    read_labelled,
    read_unlabelled,
    require_classes,
    require_like_lengths,
)
from da_core.data.slides import is_slide
from da_core.data.splits import TESTING, TRAINING
from da_core.evaluation.classification import class_scores
from da_core.evaluation.scores import Scores
from da_core.models.encoder import with_encoder
from da_core.report import Report
from da_core.settings import resolve
from da_core.storage.model_folder import vacant_for_model
from da_core.storage.outputs import vacant, vacant_for_table

from fomo_shift.adaptation import Fitted, fit_adapter
from fomo_shift.default.partition import Groups, partition_domains
from fomo_shift.heads.training import bare_model, read_source, with_trained_head, with_user_head
from fomo_shift.io.embeddings import check_suffix, export
from fomo_shift.io.slides import Slides
from fomo_shift.maps import Identity
from fomo_shift.model import Model
from fomo_shift.recipes import RECIPES, Default


def train(source: AnyPath, out: AnyPath, encoder: str | None, options: Options) -> None:
    out, recipe = vacant_for_model(out, options.overwrite), resolve(RECIPES, with_encoder(options, encoder))
    require_classes(truth := read_labelled(source, TRAINING))
    with_trained_head(*bare_model(truth.inputs, recipe, options), truth, options).save(out)


def adapt(
    source: AnyPath,
    target: AnyPath,
    out: AnyPath,
    encoder: str | None,
    head: str | None,
    classes: Sequence[str],
    options: Options,
) -> Report:
    from fomo_shift.figures import build_report

    out, recipe = vacant_for_model(out, options.overwrite), resolve(RECIPES, with_encoder(options, encoder))
    if classes and head in (None, "none"):
        raise InputError("--classes names the outputs of a head of your own. Add --head, or leave it out.")
    (home, truth), away = read_source(source, head), in_content_order(read_unlabelled(target))
    model, reference = bare_model(home, recipe, options)
    shifted = model.features(away, options.device)
    if head and head != "none":
        model = with_user_head(model, reference, truth, head, classes)
    elif truth:
        model = with_trained_head(model, reference, truth, options)
    fitted = _fit(shifted, reference, away.origin, (away.groups, home.groups), model, options)
    report = build_report(fitted, model)
    replace(model, correction=fitted.correction).save(out, report)
    return report


def predict(folder: AnyPath, path: AnyPath, out: AnyPath, head: str | None, options: Options) -> None:
    out, model = vacant_for_table(out, options.overwrite, path), Model.load(folder, head)
    data = _read_for(model, path)
    model.predict(data, model.features(data, options.device)).write(out)


def transform(folder: AnyPath, path: AnyPath, out: AnyPath, options: Options) -> None:
    out, model = vacant(out, options.overwrite, path), Model.load(folder)
    if not model.slides:
        check_suffix(out)
    data = _read_for(model, path)
    export(model.correction, data, model.features(data, options.device), out)


def evaluate(folder: AnyPath, path: AnyPath, head: str | None, options: Options) -> Scores:
    model, truth = Model.load(folder, head), read_labelled(path, TESTING)
    x = model.features(truth.inputs, options.device)
    scores = class_scores(model.predict(truth.inputs, x), truth)
    metrics = dict(scores.metrics)
    if not isinstance(model.correction, Identity):
        before = class_scores(replace(model, correction=Identity()).predict(truth.inputs, x), truth)
        metrics |= {f"{name}_unadapted": value for name, value in before.metrics.items()}
    return replace(scores, metrics=metrics | {f"{name}_on_source": v for name, v in model.source_scores.items()})


def _read_for(model: Model, path: AnyPath) -> Unlabelled[Samples]:
    if model.slides and (file := Path(path)).is_file() and is_slide(file):
        return Unlabelled(file, [file.name], [file])
    return read_unlabelled(path)


def _fit(
    target: Array | Slides,
    reference: Array | Slides,
    origin: Path,
    groups: tuple[Groups, Groups],
    model: Model,
    options: Options,
) -> Fitted:
    settings = model.recipe.adapter
    if not (isinstance(target, Slides) and isinstance(reference, Slides)):
        target, reference = np.asanyarray(target), np.asanyarray(reference)
        require_like_lengths(target, reference, origin)
        partition = partition_domains(target, reference, model.head, options.seed, groups)
        return fit_adapter(target, reference, partition, model.head, settings, options)
    # Tiles of one slide are not independent, and have no class of their own: the evidence comes from slide means.
    if isinstance(settings, Default):
        settings = settings.model_copy(update={"by_class": False})
        target_means, means = target_tiles, tiles = target.means, reference.means  # it looks at no tile
    else:
        (target_means, target_tiles), (means, tiles) = target.summary(options.seed), reference.summary(options.seed)
    partition = partition_domains(target_means, means, None if model.attends else model.head, options.seed, groups)
    return fit_adapter(target_tiles, tiles, partition, None, settings, options)
