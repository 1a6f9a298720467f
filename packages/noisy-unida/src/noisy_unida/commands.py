"""The command and the Python API: da-core's verbs, in this method's words."""

from dataclasses import dataclass

from da_core import Arguments, Workflow, argument

from noisy_unida.recipes import RECIPES

WORDING = {
    "train": "Train the source-only model, and list the labels that look wrong.",
    "adapt": f"Learn for a target that may lack some classes and have new ones.\n\nRecipes: {', '.join(RECIPES)}.",
    "predict": "Write each sample's class, or unknown, and its scores.",
    "evaluate": "Score a model on labelled data. Classes that the source lacks count as unknown.",
    "source": "Images or embeddings, with labels of which some may be wrong.",
    "train.out": "The model folder to write. It holds suspects.csv.",
    "adapt.out": "The model folder to write. It holds report.html, suspects.csv and unknown.csv.",
}
ENCODER = "For images: a timm name or a local folder. DINOv2-S unless given; ResNet-50 for the paper recipe."


@dataclass(frozen=True, kw_only=True)
class Own(Arguments):
    encoder: str | None = argument("train adapt", ENCODER, setting="encoder.name")


SUMMARY = "Learn from partly wrong labels, and say unknown for new classes."
workflow = Workflow("noisy-unida", "noisy_unida.method:NoisyUniDa", SUMMARY, Own, WORDING)
main = workflow.main
