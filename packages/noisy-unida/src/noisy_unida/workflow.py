"""What the verbs do, from the user's files to the files that they get."""

from dataclasses import replace

from da_core import AnyPath, Options, Report, Scores
from da_core.console import notes
from da_core.data import Array, Labelled
from da_core.data.samples import Samples, in_content_order, read_labelled, read_unlabelled
from da_core.data.splits import TESTING, TRAINING
from da_core.models.encoder import with_encoder
from da_core.settings import resolve
from da_core.storage.model_folder import vacant_for_model
from da_core.storage.outputs import vacant_for_table

from noisy_unida.io.tables import unknown_groups, write_label_findings, write_unknown
from noisy_unida.metrics import UNKNOWN, open_set_scores
from noisy_unida.model import Model
from noisy_unida.recipes import RECIPES, Recipe
from noisy_unida.training import fit

SOURCE_UNKNOWN = "unknown (source)"


def train(source: AnyPath, out: AnyPath, encoder: str | None, options: Options) -> None:
    out, recipe = vacant_for_model(out, options.overwrite), _recipe(encoder, options)
    fitted = fit(home := _read_source(source), None, recipe, options)
    with fitted.model.stored().saving(out) as folder:
        write_label_findings(folder, home, fitted.cleaned, recipe.tables)


def adapt(source: AnyPath, target: AnyPath, out: AnyPath, encoder: str | None, options: Options) -> Report:
    from noisy_unida.figures import build_report

    out, recipe = vacant_for_model(out, options.overwrite), _recipe(encoder, options)
    home, away = _read_source(source), in_content_order(read_unlabelled(target))
    fitted = fit(home, away, recipe, options)
    assert fitted.outlook  # there was a target
    groups = unknown_groups(fitted.outlook.target)
    report = build_report(home, away, fitted, fitted.outlook, groups)
    with fitted.model.stored().saving(out, report) as folder:
        write_label_findings(folder, home, fitted.cleaned, recipe.tables)
        write_unknown(folder, away.ids, groups, recipe.tables)
    return report


def predict(model: AnyPath, data: AnyPath, out: AnyPath, options: Options) -> None:
    out = vacant_for_table(out, options.overwrite, data)
    Model.load(model).predict(read_unlabelled(data), options.device).write(out)


def evaluate(model: AnyPath, data: AnyPath, options: Options) -> Scores:
    loaded, truth = Model.load(model), read_labelled(data, TESTING)
    truth = _renamed(truth) if SOURCE_UNKNOWN in loaded.classes else truth
    return open_set_scores(loaded.predict(truth.inputs, options.device), truth)


def _read_source(path: AnyPath) -> Labelled[Samples, Array]:
    data = read_labelled(path, TRAINING)
    if UNKNOWN in data.classes:
        notes.warning(
            "%s: its class %r is called %r from here on, apart from new things", path, UNKNOWN, SOURCE_UNKNOWN
        )
    return _renamed(data)


def _renamed(data: Labelled[Samples, Array]) -> Labelled[Samples, Array]:
    return replace(data, classes=tuple(SOURCE_UNKNOWN if name == UNKNOWN else name for name in data.classes))


def _recipe(encoder: str | None, options: Options) -> Recipe:
    return resolve(RECIPES, with_encoder(options, encoder), stages=("divergence", "matching"))
