"""What `train`, `predict` and `evaluate` do, from the user's files to what they get."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from da_core import AnyPath, InputError, Options, Scores
from da_core.console import progress
from da_core.data import Array, Labelled, Unlabelled
from da_core.data.grades import gradable
from da_core.data.samples import Samples, images_of, read_labelled, read_unlabelled, require_classes
from da_core.data.splits import TESTING, TRAINING
from da_core.evaluation.classification import Predictions
from da_core.models.encoder import with_encoder
from da_core.storage.model_folder import vacant_for_model
from da_core.storage.outputs import claimed, vacant_for_table

from gues.batches import batches
from gues.black_box import RETINOPATHY
from gues.calling import Calling
from gues.graders import Grader, open_grader
from gues.metrics import grade_scores
from gues.recipes import Recipe, chosen_recipe
from gues.source import SourceModel
from gues.storage import restored, stream_details
from gues.stream import Stream


def train(source: AnyPath, out: AnyPath, encoder: str | None, options: Options) -> None:
    out, recipe = vacant_for_model(out, options.overwrite), chosen_recipe(with_encoder(options, encoder))
    require_classes(data := _graded(source, TRAINING))
    if data.classes == (*RETINOPATHY, "5"):
        raise InputError(
            f"{source}: has a grade 5, which in DDR means ungradable. Label those images `ungradable` or, "
            "if it is a true grade, call the classes grade0 to grade5."
        )
    SourceModel.fit(data, recipe, options).stored().save(out)


def predict(
    model: Grader, data: AnyPath, out: AnyPath, grader: Grader | None, calling: Calling, options: Options
) -> None:
    with claimed(out):
        out = vacant_for_table(out, options.overwrite, data)
        _predictions(model, _images(read_unlabelled(data)), grader, calling, options.device).write(out)


def evaluate(model: Grader, data: AnyPath, grader: Grader | None, calling: Calling, options: Options) -> Scores:
    truth = _graded(data, TESTING)
    return grade_scores(_predictions(model, truth.inputs, grader, calling, options.device), truth)


def _images(data: Unlabelled[Samples]) -> Unlabelled[list[Path]]:
    return data.at(range(len(data)), images_of(data))


def _graded(path: AnyPath, splits: Sequence[str]) -> Labelled[list[Path], Array]:
    data = read_labelled(path, splits)
    return gradable(Labelled(_images(data.inputs), data.labels, data.classes, data.groups))


def _predictions(
    model: Grader, data: Unlabelled[list[Path]], grader: Grader | None, calling: Calling, device: str
) -> Predictions:
    folder = Path(model) if not callable(model) and Path(model).is_dir() else None
    if folder:
        calling.require_plain(str(folder))
    adapted = folder is not None and stream_details(folder) is not None
    if grader is not None and not adapted:
        raise InputError("--grader goes with a folder from `gues adapt`. Leave it out, or give that folder.")
    if folder is None:
        stream = Stream(open_grader(model, calling, device), Recipe())
    elif adapted:
        stream = restored(folder, grader, calling.timeout, device)
    elif (source := SourceModel.load(folder)).frozen:
        return Predictions.most_probable(data.ids, source.classes, source.on_files(data.items, device))
    else:
        stream = Stream(source.black_box(str(folder), device), Recipe())
    files = progress(zip(data.ids, data.items, strict=True), "Grading", len(data))
    scores = np.concatenate([stream.predict(pixels) for _, pixels in batches(files, stream)])
    return Predictions.most_probable(data.ids, stream.grader.classes, scores)
