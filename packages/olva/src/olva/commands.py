"""The command and the Python API: da-core's verbs, in olva's words."""

from dataclasses import dataclass

from da_core import Arguments, Workflow, argument

WORDING = {
    "adapt": "Train a segmenter for the target's modality, or find that the source-only one is safer.\n\n"
    "Recipes: default, paper, olva-1, olva-r-1, vae-0, unet-0. Useful keys for --config: structures, slicing.plane, "
    "slicing.size, slicing.window_mm, source.steps, adaptation.steps.",
    "predict": "Write a mask for each scan, and plausibility.csv, which lists the masks to check first.",
    "evaluate": "Score a model on scans with masks: Dice, and ASSD and HD95 in millimetres, all in 3-D.",
    "source": "NIfTI scans with masks: images/ and labels/, nnU-Net's raw layout, or one modality of MM-WHS.",
    "target": "A folder of NIfTI scans in the new modality.",
    "predict.data": "A NIfTI scan, or a folder of them.",
    "predict.out": "The folder to write.",
}


@dataclass(frozen=True, kw_only=True)
class Own(Arguments):
    table: str | None = argument("evaluate", "A .csv or .xlsx file to write, with one row a scan and structure.")


workflow = Workflow("olva", "olva.method:Olva", "Segment scans of a modality that has no masks.", Own, WORDING)
main = workflow.main
