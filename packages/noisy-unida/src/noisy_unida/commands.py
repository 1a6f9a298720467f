"""The verbs, as the command, the harness and Python programs call them."""

from collections.abc import Sequence

from da_core import DEFAULTS, AnyPath, Options, Report, Scores
from da_core.cli import run

SOURCE_FREE = False


def train(source: AnyPath, out: AnyPath, *, encoder: str | None = None, options: Options = DEFAULTS) -> None:
    """Train the source-only model, and list the labels that look wrong.

    Parameters
    ----------
    source
        Images or embeddings, with labels of which some may be wrong.
    out
        The model folder to write. It holds suspects.csv.
    encoder
        For images: a timm name or a local folder. DINOv2-S unless given; ResNet-50 for the paper recipe.
    """
    from noisy_unida import workflow

    workflow.train(source, out, encoder, options)


def adapt(
    source: AnyPath, target: AnyPath, out: AnyPath, *, encoder: str | None = None, options: Options = DEFAULTS
) -> Report:
    """Learn from noisy labels for a target that may lack some classes and have new ones.

    Recipes: default, paper, divergence.

    Parameters
    ----------
    source
        Images or embeddings, with labels of which some may be wrong.
    target
        The same kind of data from the new site. Labels are not read.
    out
        The model folder to write. It holds report.html, suspects.csv and unknown.csv.
    encoder
        For images: a timm name or a local folder. DINOv2-S unless given; ResNet-50 for the paper recipe.
    """
    from noisy_unida import workflow

    return workflow.adapt(source, target, out, encoder, options)


def predict(model: AnyPath, data: AnyPath, /, out: AnyPath, *, options: Options = DEFAULTS) -> None:
    """Write each sample's class, or unknown, and its scores.

    Parameters
    ----------
    model
        A folder from train or adapt.
    data
        Images or embeddings.
    out
        The .csv or .xlsx file to write.
    """
    from noisy_unida import workflow

    workflow.predict(model, data, out, options)


def evaluate(model: AnyPath, data: AnyPath, /, *, options: Options = DEFAULTS) -> Scores:
    """Score a model on labelled data. Classes that the source lacks count as unknown.

    Parameters
    ----------
    model
        A folder from train or adapt.
    data
        Labelled images or embeddings.
    """
    from noisy_unida import workflow

    return workflow.evaluate(model, data, options)


def main(words: Sequence[str] | None = None) -> int:
    summary = "Learn from partly wrong labels, and say unknown for new classes."
    return run("noisy-unida", summary, [train, adapt, predict, evaluate], words)
