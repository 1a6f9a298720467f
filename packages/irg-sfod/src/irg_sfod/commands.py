"""The verbs: the command line, the Python API and the harness's entry point. None needs detectron2 to be installed.

Inputs are read and checked here, so that a slip is reported before detectron2 is downloaded or started.
"""

from collections.abc import Sequence
from pathlib import Path

from da_core import DEFAULTS, AnyPath, InputError, Options, Report, Scores
from da_core.report import read_report
from da_core.storage.outputs import claimed, vacant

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
    from da_core.data.images import require_readable

    from irg_sfod.readers import TRAINING, labelled_images
    from irg_sfod.worker import call

    with claimed(out):
        (recipe, out), data = _for_model(out, options), labelled_images(Path(source), TRAINING)
        if not any(objects.counted.any() for objects in data.labels):
            raise InputError(f"{source}: holds no box to learn from. Give labelled images.")
        require_readable(data.inputs.items)
        call("train", data, out, recipe, _plain(options))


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
    from da_core.data.images import require_readable
    from da_core.data.samples import in_content_order

    from irg_sfod.models import read_model
    from irg_sfod.readers import plain_images
    from irg_sfod.worker import call

    with claimed(out):
        (recipe, out), files = _for_model(out, options), in_content_order(plain_images(Path(target))).items
        require_readable(files)
        call("adapt", read_model(Path(model), weights, classes), files, out, recipe, _plain(options))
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
        A .csv or .xlsx table (id, label, score, x0, y0, x1, y1), or COCO results if it ends in `.json`.
    weights
        The checkpoint for a detectron2 config.
    classes
        The class names for a detectron2 config.
    """
    from da_core.data.images import require_readable

    from irg_sfod import predictions
    from irg_sfod.boxes import check_classes
    from irg_sfod.models import read_model
    from irg_sfod.readers import coco, plain_images
    from irg_sfod.worker import call

    if Path(out).suffix.lower() not in ("", ".csv", ".txt", ".xlsx", ".json"):
        raise InputError(f"{out}: the output is a table or COCO results. End its name in .csv, .xlsx or .json.")
    with claimed(out):
        out, data = vacant(out, options.overwrite, data, *_parts(model, weights, classes)), Path(data)
        catalogue = coco.catalogue(data) if data.suffix.lower() == out.suffix.lower() == ".json" else None
        images = catalogue.images if catalogue else plain_images(data)
        require_readable(images.items)
        detector = read_model(Path(model), weights, classes)
        if catalogue:
            check_classes(detector.classes, list(catalogue.category_ids), data)
        found = call("detect", detector, images.items, options.device)
        if catalogue:
            predictions.write_results(out, catalogue.image_ids, found, detector.classes, catalogue.category_ids)
        elif out.suffix.lower() == ".json":
            numbers = {name: number for number, name in enumerate(detector.classes, 1)}
            predictions.write_results(out, images.ids, found, detector.classes, numbers)
        else:
            predictions.write_table(out, images.ids, found, detector.classes)


def score(predictions: AnyPath, data: AnyPath, /, *, options: Options = DEFAULTS) -> Scores:
    """Score the table of `predict`: AP50 and COCO AP, per class.

    Parameters
    ----------
    predictions
        The table.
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
    from da_core.data.images import require_readable

    from irg_sfod.boxes import check_classes
    from irg_sfod.metrics import box_scores
    from irg_sfod.models import read_model
    from irg_sfod.readers import TESTING, labelled_images
    from irg_sfod.worker import call

    truth = labelled_images(Path(data), TESTING)
    require_readable(truth.inputs.items)
    detector = read_model(Path(model), weights, classes)
    check_classes(detector.classes, truth.classes, Path(data))
    return box_scores(call("detect", detector, truth.inputs.items, options.device), detector.classes, truth)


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
    from irg_sfod.models import read_model
    from irg_sfod.worker import call

    with claimed(out):
        out = vacant(out, options.overwrite, *_parts(model, weights, classes))
        call("export", read_model(Path(model), weights, classes), out)


def _parts(model: AnyPath, weights: Path | None, classes: Path | None) -> list[AnyPath]:
    """The files of a detector that an output could land on."""
    folder = Path(model) if Path(model).is_dir() else Path(model).parent
    return [part for part in (model, weights, classes or folder / "classes.txt") if part and Path(part).exists()]


def _for_model(out: AnyPath, options: Options) -> tuple[object, Path]:
    from da_core.settings import resolve
    from da_core.storage.model_folder import vacant_for_model

    from irg_sfod.recipes import RECIPES

    return resolve(RECIPES, options), vacant_for_model(out, options.overwrite)


def _plain(options: Options) -> Options:
    return Options(seed=options.seed, device=options.device)


def main(words: Sequence[str] | None = None) -> int:
    from da_core.cli import run

    summary = "Adapt a detectron2 Faster R-CNN to new images, with no labels and no source data."
    return run("irg-sfod", summary, [train, adapt, predict, score, evaluate, export], words)
