"""The command and the Python API: da-core's verbs, in olva's words."""

from dataclasses import dataclass

from da_core import Arguments, Workflow, argument

WORDING = {
    "adapt": "Train a segmenter for the target's modality, or find that the source-only one is safer.\n\n"
    "Recipes: default, paper, olva-1, olva-r-1, vae-0, unet-0. Useful keys for --config: structures, slicing.plane, "
    "slicing.size, slicing.window_mm, source.steps, adaptation.steps.",
    "predict": "Write a mask for each scan, and plausibility.csv, which lists the masks to check first.",
    "evaluate": "Score a model on scans with masks: Dice, and ASSD and HD95 in millimetres, all in 3-D.",
    "source": "Scans with NIfTI masks: images/ and labels/, nnU-Net's raw layout, or one modality of MM-WHS.",
    "target": "A folder of scans in the new modality, as NIfTI files or DICOM series.",
    "predict.data": "A NIfTI scan, or a folder of NIfTI files or DICOM series.",
    "predict.out": "The folder to write.",
    "pick": "Choose the scans that are worth outlining, and copy them to a new folder.",
    "pick.out": "The folder to write. The scans go in images/; save each mask under its scan's name in labels/.",
    "pick.count": "How many scans, at most. 5 unless given.",
    "labels": "The folder that pick wrote, with masks for some or all of its scans.",
    "against": "Another rival than the source model: a model folder, or a folder of any tool's masks for the target.",
    "export": "Write the network as an ONNX file, with what it takes to prepare a scan, and check it against predict.",
    "export.check": "Scans on which the file must answer as predict does. Made-up slices unless given.",
}


@dataclass(frozen=True, kw_only=True)
class Own(Arguments):
    table: str | None = argument("evaluate", "A .csv or .xlsx file to write, with one row a scan and structure.")


workflow = Workflow("olva", "olva.method:Olva", "Segment scans of a modality that has no masks.", Own, WORDING)
main = workflow.main
