"""The command and the Python API: da-core's verbs, and `transform`."""

from dataclasses import dataclass
from typing import Any

from da_core import DEFAULTS, AnyPath, Arguments, Options, Workflow, argument
from da_core.data import Data
from da_core.storage.predictors import opened
from da_core.workflow import Model

from fomo_shift.recipes import RECIPES

WORDING = {
    "adapt": f"Fit a correction, or find that the model is better left alone.\n\nRecipes: {', '.join(RECIPES)}.",
    "evaluate": "Score a model on labelled data, beside its scores without the correction and on its own domain.",
    "train.source": "Labelled images, embeddings or slides.",
    "adapt.source": "Images, embeddings or slides from the known domain. With labels, a head is trained on them.",
    "adapt.head": "Your own head, as FILE.onnx or module:function; or none, to ignore the source's labels.",
}
ENCODER = "For images: a timm name or a local folder. DINOv2-S unless given."


@dataclass(frozen=True, kw_only=True)
class Own(Arguments):
    encoder: str | None = argument("train adapt", ENCODER, setting="encoder.name")
    head: str | None = argument(
        "adapt predict evaluate", "The module:function that the model was adapted with, if any."
    )
    classes: str | None = argument("adapt", "The names of your head's outputs, in order, separated by commas.")


class Verbs(Workflow):
    verbs = (*Workflow.verbs, "transform")

    def transform(self, model: Model, data: Data, /, out: AnyPath | None = None, *, options: Options = DEFAULTS) -> Any:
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
        from fomo_shift.io.embeddings import transform

        with self.job("transform", options, {}, out) as method:
            predictor = opened(method, model)  # a lesson from labels changes no embedding
            return transform(getattr(predictor, "base", predictor), method.task.unlabelled(data), out, options)


SUMMARY = "Correct frozen embeddings for a new site, without labels."
workflow = Verbs("fomo-shift", "fomo_shift.method:FomoShiftMethod", SUMMARY, Own, WORDING)
main = workflow.main
