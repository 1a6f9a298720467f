"""The command and the Python API: da-core's verbs, with an `adapt` that streams."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from da_core import DEFAULTS, AnyPath, Arguments, Options, Report, SourceFreeWorkflow, argument
from da_core.data import Data

from gues.io.calling import PLAIN, Calling

WORDING = {
    "train": "Train a grader, if you have none.",
    "adapt": "Grade a stream of images, and adapt on the way. The same command, run again, continues where it stopped."
    "\n\nRecipes: default, paper, tent, shot, gues-tent, gues-shot, and the controls fixed-map, untrained, shuffled.",
    "predict": "Write each image's grade and scores, without learning.",
    "evaluate": "Score a model on graded images: accuracy, quadratic kappa, and referable disease (grade 2 and up).",
    "source": "Images with grades.",
    "target": "A folder of images from the new site. Labels are not read.",
    "model": "A folder from train or adapt, or a grader by itself.",
    "adapt.model": "The grader: an .onnx file, module:function, an MLflow model server's URL, or a folder from train.",
    "predict.data": "Images.",
    "pick.out": "The sheet to write: .csv or .xlsx. Fill in grades, as numbers or words, or `ungradable`.",
    "verify": "Measure the gain in the mean of accuracy and kappa from a few labels: better, worse or undecided.",
    "export": "Write what was learned as an ONNX file that runs without gues, and check it against predict.",
    "export.check": "Images on which the file must answer as predict does. Synthetic ones unless given.",
}


@dataclass(frozen=True, kw_only=True)
class Own(Arguments):
    encoder: str | None = argument(
        "train", "A timm name or folder. Else DINOv2-S, frozen; other recipes tune DeiT-Base.", setting="encoder.name"
    )
    predictions: str | None = argument("adapt", "The table that gets a row an image. Else predictions.csv in --out.")
    images: str | None = argument("adapt", "A folder for the edited images, with the recipes that edit them.")
    follow: bool = argument("adapt", "Keep waiting for new images, until Ctrl-C.", False)
    grader: str | None = argument("predict evaluate", "The module:function or URL that the folder was adapted with.")
    calling: Calling = argument("adapt predict evaluate", "", PLAIN)  # noqa: RUF009


class StreamWorkflow(SourceFreeWorkflow):
    def adapt(  # type: ignore[override]
        self,
        model: Any,
        target: Data,
        out: AnyPath | None = None,
        *,
        labels: Any = None,
        options: Options = DEFAULTS,
        **own: Any,
    ) -> Report:
        if out is None or not isinstance(target, AnyPath):
            return super().adapt(model, target, out, labels=labels, options=options, **own)
        from gues.online import Run

        with self.job("adapt", options, own, out, own.get("predictions"), own.get("images")) as method:
            return Run(method, model, Path(target), Path(out), labels).finish()

    def export(
        self, model: Any, /, out: AnyPath, *, check: Data | None = None, options: Options = DEFAULTS, **own: Any
    ) -> None:
        # Tracing needs the networks on the CPU.
        super().export(model, out, check=check, options=replace(options, device="cpu"), **own)


SUMMARY = "Adapt a grader that you can only call. Research software, not a medical device."
workflow = StreamWorkflow("gues", "gues.method:GuesMethod", SUMMARY, Own, WORDING)
main = workflow.main
