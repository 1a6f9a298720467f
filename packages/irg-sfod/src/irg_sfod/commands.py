"""The verbs: the command line, the Python API and the harness's entry point. None needs detectron2 to be installed.

Paths and settings are checked here, so that a slip is reported before detectron2 is downloaded or started.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from da_core import DEFAULTS, AnyPath, InputError, Options, Report, Scores
from da_core.errors import existing
from da_core.report import read_report
from da_core.storage.outputs import vacant

from irg_sfod.worker import call

SOURCE_FREE = True


def train(source: AnyPath, out: AnyPath, *, options: Options = DEFAULTS) -> None:
    """Train a Faster R-CNN on labelled images.

    Parameters
    ----------
    source
        A PASCAL VOC folder, a COCO JSON file or a YOLO folder. Of data with splits, `train` is used.
    out
        The model folder to write.
    """
    call("train", options, source=existing(source), out=_for_model(out, options))


def adapt(
    model: AnyPath,
    target: AnyPath,
    out: AnyPath,
    *,
    weights: Path | None = None,
    classes: Path | None = None,
    options: Options = DEFAULTS,
) -> Report:
    """Adapt a detector to unlabelled images, or leave it unchanged if that looks safer.

    Parameters
    ----------
    model
        A model folder; or your own detectron2 config (YAML), or the folder that holds it as `config.yaml`.
    target
        A folder of images from the new place.
    out
        The model folder to write, with `report.html` in it.
    weights
        The checkpoint for a detectron2 config: `.pth` or `.pkl`. By default, `model_final.pth` beside it.
    classes
        The class names for a detectron2 config, one a line. By default, `classes.txt` beside it.
    """
    model, target, out = existing(model), existing(target), _for_model(out, options)
    call("adapt", options, model=model, target=target, out=out, weights=weights, classes=classes)
    return read_report(out)


def predict(
    model: AnyPath,
    data: AnyPath,
    /,
    out: AnyPath,
    *,
    weights: Path | None = None,
    classes: Path | None = None,
    options: Options = DEFAULTS,
) -> None:
    """Detect objects.

    Parameters
    ----------
    model
        A model folder or a detectron2 config, as for `adapt`.
    data
        An image, a folder of images, or a COCO JSON file that lists them.
    out
        A CSV file (id, label, score, x0, y0, x1, y1), or COCO results if it ends in `.json`.
    weights
        The checkpoint for a detectron2 config.
    classes
        The class names for a detectron2 config.
    """
    if Path(out).suffix.lower() not in ("", ".csv", ".txt", ".json"):
        raise InputError(f"{out}: the output is CSV or COCO results. End its name in .csv or .json.")
    model, data, out = (
        existing(model),
        existing(data),
        vacant(out, options.overwrite, data, *_parts(model, weights, classes)),
    )
    call("predict", options, model=model, data=data, out=out, weights=weights, classes=classes)


def score(predictions: AnyPath, data: AnyPath, /, *, options: Options = DEFAULTS) -> Scores:
    """Score the CSV file of `predict`: AP50 and COCO AP, per class.

    Parameters
    ----------
    predictions
        The CSV file.
    data
        Labelled images, as for `train`. Of data with splits, `test` is used, or else `val`.
    """
    from irg_sfod.boxes import check_classes
    from irg_sfod.metrics import box_scores
    from irg_sfod.predictions import read_table
    from irg_sfod.readers import TESTING, labelled_images

    truth = labelled_images(Path(data), TESTING)
    found, names = read_table(Path(predictions), truth.inputs)
    check_classes(names, truth.classes, Path(data))
    return box_scores(found, names, truth)


def evaluate(
    model: AnyPath,
    data: AnyPath,
    /,
    *,
    weights: Path | None = None,
    classes: Path | None = None,
    options: Options = DEFAULTS,
) -> Scores:
    """Detect objects in labelled images, and score the result.

    Parameters
    ----------
    model
        A model folder or a detectron2 config, as for `adapt`.
    data
        Labelled images, as for `score`.
    weights
        The checkpoint for a detectron2 config.
    classes
        The class names for a detectron2 config.
    """
    from irg_sfod.metrics import box_scores
    from irg_sfod.predictions import read_table
    from irg_sfod.readers import TESTING, labelled_images

    truth = labelled_images(Path(data), TESTING)
    with tempfile.TemporaryDirectory(prefix="irg-sfod-") as folder:
        out = Path(folder, "detections.csv")
        call("evaluate", options, model=existing(model), data=data, out=out, weights=weights, classes=classes)
        return box_scores(*read_table(out, truth.inputs), truth)


def export(
    model: AnyPath,
    /,
    out: AnyPath,
    *,
    weights: Path | None = None,
    classes: Path | None = None,
    options: Options = DEFAULTS,
) -> None:
    """Write a model as plain detectron2 loads it.

    Parameters
    ----------
    model
        A model folder or a detectron2 config, as for `adapt`.
    out
        The folder to write `config.yaml`, `model_final.pth` and `classes.txt` in.
    weights
        The checkpoint for a detectron2 config.
    classes
        The class names for a detectron2 config.
    """
    out = vacant(out, options.overwrite, *_parts(model, weights, classes))
    call("export", options, model=existing(model), out=out, weights=weights, classes=classes)


def _parts(model: AnyPath, weights: Path | None, classes: Path | None) -> list[AnyPath]:
    """The files of a detector that an output could land on."""
    folder = Path(model) if Path(model).is_dir() else Path(model).parent
    return [part for part in (model, weights, classes or folder / "classes.txt") if part and Path(part).exists()]


def _for_model(out: AnyPath, options: Options) -> Path:
    from da_core.settings import resolve
    from da_core.storage.model_folder import vacant_for_model

    from irg_sfod.recipes import RECIPES

    resolve(RECIPES, options)
    return vacant_for_model(out, options.overwrite)


def main(words: Sequence[str] | None = None) -> int:
    from da_core.cli import run

    summary = "Adapt a detectron2 Faster R-CNN to new images, with no labels and no source data."
    return run("irg-sfod", summary, [train, adapt, predict, score, evaluate, export], words)
