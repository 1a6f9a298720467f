"""The command and the Python API: da-core's verbs, and `transform`."""

from dataclasses import dataclass
from typing import Any

from da_core import DEFAULTS, AnyPath, Arguments, InputError, Options, Report, Workflow, argument
from da_core.data import Data
from da_core.storage.predictors import opened
from da_core.workflow import Labels, Model

from fomo_shift.recipes import RECIPES

WORDING = {
    "adapt": f"Fit a correction, or find that the model is better left alone.\n\nRecipes: {', '.join(RECIPES)}.",
    "evaluate": "Score a model on labelled data, beside its scores without the correction and on its own domain.",
    "train.source": "Labelled images, embeddings or slides.",
    "adapt.source": "Images, embeddings or slides from the known domain. With labels, a head is trained on them. "
    "With your own --model it needs no labels, and a network with batch normalisation can do without it.",
    "adapt.model": "Your own classifier: a timm or transformers folder or hub name, or module:function for a torch "
    "module, a scikit-learn pipeline or a head on a slide's tiles. Or a folder from train.",
    "export.out": "The .onnx file to write; or a folder, for your own network in the form that it came in.",
    "adapt.head": "Your own head, as FILE.onnx or module:function; or none, to ignore the source's labels.",
}
ENCODER = "For images: a timm or transformers name or folder. DINOv2-S unless given."


@dataclass(frozen=True, kw_only=True)
class Own(Arguments):
    encoder: str | None = argument("train adapt", ENCODER, setting="encoder.name")
    head: str | None = argument(
        "adapt predict evaluate", "The module:function that the model was adapted with, if any."
    )
    classes: str | None = argument("adapt", "The names of your model's outputs, in order, separated by commas.")
    preprocess: str | None = argument("adapt", "For a torch module: its transform of a Pillow image, as module:name.")


class Verbs(Workflow):
    verbs = (*Workflow.verbs, "transform")

    def adapt(
        self,
        source: Data | None = None,
        target: Data = None,
        out: AnyPath | None = None,
        *,
        model: Any = None,
        labels: Labels | None = None,
        options: Options = DEFAULTS,
        **own: Any,
    ) -> Report:
        if target is None or (source is None and model is None):
            raise InputError("Give --target, and --source or a --model of your own.")
        return super().adapt(source, target, out, model=model, labels=labels, options=options, **own)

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
