"""The verbs, as the command, the harness and Python programs call them."""

from collections.abc import Sequence

from da_core import DEFAULTS, AnyPath, Options, Report, Scores
from da_core.cli import run

SOURCE_FREE = False


def train(source: AnyPath, out: AnyPath, *, encoder: str | None = None, options: Options = DEFAULTS) -> None:
    """Train the source-only model: a head on frozen embeddings.

    Parameters
    ----------
    source
        Labelled images, embeddings or slides.
    out
        The model folder to write.
    encoder
        For images: a timm name or a local folder. DINOv2-S unless given.
    """
    from fomo_shift import workflow

    workflow.train(source, out, encoder, options)


def adapt(
    source: AnyPath,
    target: AnyPath,
    out: AnyPath,
    *,
    encoder: str | None = None,
    head: str | None = None,
    classes: str | None = None,
    options: Options = DEFAULTS,
) -> Report:
    """Fit a correction from the target to the source, or find that the model is better left alone.

    Recipes: default, translation, paper, low-rank, mlp, clusters, fixed-bandwidth, multiple-bandwidths, mean,
    per-coordinate, coral, monge.

    Parameters
    ----------
    source
        Images, embeddings or slides from the domain that the model knows. With labels, a head is trained on them.
    target
        The same kind of data from the new site. Labels are not read.
    out
        The model folder to write. It holds report.html.
    encoder
        For images: a timm name or a local folder. DINOv2-S unless given.
    head
        Your own head, as FILE.onnx or module:function; or none, to ignore the source's labels.
    classes
        The names of your head's outputs, in order, separated by commas.
    """
    from fomo_shift import workflow

    return workflow.adapt(source, target, out, encoder, head, classes.split(",") if classes else (), options)


def predict(
    model: AnyPath, data: AnyPath, /, out: AnyPath, *, head: str | None = None, options: Options = DEFAULTS
) -> None:
    """Write each sample's class and probabilities.

    Parameters
    ----------
    model
        A folder from train or adapt.
    data
        Images, embeddings or slides.
    out
        The .csv or .xlsx file to write.
    head
        The module:function that the model was adapted with, if any.
    """
    from fomo_shift import workflow

    workflow.predict(model, data, out, head, options)


def transform(model: AnyPath, data: AnyPath, /, out: AnyPath, *, options: Options = DEFAULTS) -> None:
    """Write the corrected embeddings.

    Parameters
    ----------
    model
        A folder from adapt.
    data
        Images, embeddings or slides.
    out
        The .npz, .h5, .npy or .pt file to write; for slides, a folder.
    """
    from fomo_shift import workflow

    workflow.transform(model, data, out, options)


def evaluate(model: AnyPath, data: AnyPath, /, *, head: str | None = None, options: Options = DEFAULTS) -> Scores:
    """Score a model on labelled data, beside its scores without the correction and on its own domain.

    Parameters
    ----------
    model
        A folder from train or adapt.
    data
        Labelled images, embeddings or slides.
    head
        The module:function that the model was adapted with, if any.
    """
    from fomo_shift import workflow

    return workflow.evaluate(model, data, head, options)


def main(words: Sequence[str] | None = None) -> int:
    summary = "Correct frozen embeddings for a new site, without labels."
    return run("fomo-shift", summary, [train, adapt, predict, transform, evaluate], words)
