"""The verbs, as the command, the harness and Python programs call them."""

from collections.abc import Sequence

from da_core import DEFAULTS, AnyPath, Options, Report, Scores
from da_core.cli import run

SOURCE_FREE = False


def train(source: AnyPath, out: AnyPath, *, options: Options = DEFAULTS) -> None:
    """Train the source-only segmenter.

    Parameters
    ----------
    source
        NIfTI scans with masks: images/ and labels/, nnU-Net's raw layout, or one modality of MM-WHS.
    out
        The model folder to write.
    """
    from olva import workflow

    workflow.train(source, out, options)


def adapt(
    source: AnyPath, target: AnyPath, out: AnyPath, *, model: AnyPath | None = None, options: Options = DEFAULTS
) -> Report:
    """Train a segmenter for the target's modality, or find that the source-only one is safer.

    Recipes: default, paper, olva-1, olva-r-1, vae-0, unet-0. Useful keys for --config: structures, slicing.plane,
    slicing.size, slicing.window_mm, source.steps, adaptation.steps.

    Parameters
    ----------
    source
        NIfTI scans with masks: images/ and labels/, nnU-Net's raw layout, or one modality of MM-WHS.
    target
        A folder of NIfTI scans in the new modality. Masks are not read.
    out
        The model folder to write. It holds report.html.
    model
        The folder that train wrote for this source, which saves training it again.
    """
    from olva import workflow

    return workflow.adapt(source, target, out, model, options)


def predict(model: AnyPath, data: AnyPath, /, out: AnyPath, *, options: Options = DEFAULTS) -> None:
    """Write a mask for each scan, and plausibility.csv, which lists the masks to check first.

    Parameters
    ----------
    model
        A folder from train or adapt.
    data
        A NIfTI scan, or a folder of them.
    out
        The folder to write.
    """
    from olva import workflow

    workflow.predict(model, data, out, options)


def evaluate(model: AnyPath, data: AnyPath, /, *, table: AnyPath | None = None, options: Options = DEFAULTS) -> Scores:
    """Score a model on scans with masks: Dice, and ASSD and HD95 in millimetres, all in 3-D.

    Parameters
    ----------
    model
        A folder from train or adapt.
    data
        NIfTI scans with masks.
    table
        A .csv or .xlsx file to write, with one row for each scan and structure.
    """
    from olva import workflow

    return workflow.evaluate(model, data, table, options)


def main(words: Sequence[str] | None = None) -> int:
    return run("olva", "Segment scans of a modality that has no masks.", [train, adapt, predict, evaluate], words)
