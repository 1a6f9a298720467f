"""The verbs, as the command, the harness and Python programs call them."""

from collections.abc import Sequence
from pathlib import Path

from da_core import DEFAULTS, AnyPath, Options, Report, Scores
from da_core.cli import run

from gues.calling import PLAIN, Calling

SOURCE_FREE = True
# Text comes first, since a path would lose a slash of http://.
Named = str | Path


def train(source: AnyPath, out: AnyPath, *, encoder: str | None = None, options: Options = DEFAULTS) -> None:
    """Train a grader, if you have none.

    Parameters
    ----------
    source
        Images with grades.
    out
        The model folder to write.
    encoder
        A timm name or a local folder. DINOv2-S, frozen, unless given; the other recipes fine-tune DeiT-Base.
    """
    from gues import workflow

    workflow.train(source, out, encoder, options)


def adapt(
    model: Named,
    target: AnyPath,
    out: AnyPath,
    *,
    predictions: AnyPath | None = None,
    images: AnyPath | None = None,
    follow: bool = False,
    calling: Calling = PLAIN,
    options: Options = DEFAULTS,
) -> Report:
    """Grade a stream of images, and adapt on the way. The same command, run again, continues where it stopped.

    Recipes: default, paper, tent, shot, gues-tent, gues-shot, and the controls fixed-map, untrained and shuffled.

    Parameters
    ----------
    model
        The grader: an .onnx file, module:function, the URL of an MLflow model server, or a folder from train.
    target
        A folder of images from the new site. Labels are not read.
    out
        The model folder to write. It holds what was learned, and report.html.
    predictions
        The CSV file that gets a row for each image. It is predictions.csv in --out unless given.
    images
        A folder for the edited images, with the recipes that edit them.
    follow
        Keep waiting for new images, until Ctrl-C.
    """
    from gues.adaptation import adapt

    return adapt(model, target, out, predictions, images, follow, calling, options)


def predict(
    model: Named,
    data: AnyPath,
    /,
    out: AnyPath,
    *,
    grader: Named | None = None,
    calling: Calling = PLAIN,
    options: Options = DEFAULTS,
) -> None:
    """Write each image's grade and scores, without learning.

    Parameters
    ----------
    model
        A folder from train or adapt, or a grader by itself.
    data
        Images.
    out
        The CSV file to write.
    grader
        The module:function or URL that the folder was adapted with. Neither is ever taken from a folder.
    """
    from gues import workflow

    workflow.predict(model, data, out, grader, calling, options)


def evaluate(
    model: Named,
    data: AnyPath,
    /,
    *,
    grader: Named | None = None,
    calling: Calling = PLAIN,
    options: Options = DEFAULTS,
) -> Scores:
    """Score a model on graded images: accuracy, quadratic kappa, and referable disease (grade 2 and up).

    Parameters
    ----------
    model
        A folder from train or adapt, or a grader by itself.
    data
        Images with grades.
    grader
        The module:function or URL that the folder was adapted with. Neither is ever taken from a folder.
    """
    from gues import workflow

    return workflow.evaluate(model, data, grader, calling, options)


def main(words: Sequence[str] | None = None) -> int:
    summary = "Adapt a grader that you can only call. Research software, not a medical device."
    return run("gues", summary, [train, adapt, predict, evaluate], words)
