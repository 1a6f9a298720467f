"""The stages of `adapt`, each with its checks: a new contrast, AdaBN, and self-training on pseudo-labels."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from da_core import Candidate, Options, Section
from da_core.report import Findings
from da_core.training import Trainer
from da_core.verdict import SOURCE_MODEL

from irg_sfod.default import checks, figures
from irg_sfod.default.adabn import adabn
from irg_sfod.default.checks import Agreement
from irg_sfod.default.contrast import best_contrast
from irg_sfod.default.self_training import SelfTraining
from irg_sfod.faster_rcnn.conversion import built, saved
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.io.models import SavedDetector
from irg_sfod.paper.algorithm import MeanTeacher
from irg_sfod.recipes import Recipe

TEACHING = "self-training"
CORRECTIONS: dict[str, tuple[Callable[[Detector, Sequence[Path], Recipe], Detector | None], str]] = {
    "contrast": (
        lambda start, sample, recipe: best_contrast(start, sample) if recipe.contrast else None,
        "The contrast of the detector's input now suits the target.",
    ),
    "AdaBN": (
        lambda start, sample, recipe: adabn(start, sample, recipe.statistics),
        "The first layers now allow for the target's colours and detail (AdaBN).",
    ),
}


def adapt(
    model: SavedDetector, files: Sequence[Path], recipe: Recipe, options: Options, identity: str
) -> tuple[list[Candidate[SavedDetector]], Findings]:
    start = source = built(model, options.device).fast()
    trainer, candidates, relations = Trainer.start(options, identity), list[Candidate[SavedDetector]](), list[Section]()
    sample = [files[index] for index in torch.randperm(len(files))[: recipe.survey].tolist()]
    measured, change, fallback = {SOURCE_MODEL: (before := Agreement.measured(source, sample))}, "", None
    for name, (correct, said) in CORRECTIONS.items():
        if detector := correct(start, sample, recipe):
            after = measured[name] = Agreement.measured(detector, sample)
            candidates.append(Candidate(name, saved(detector), change + said, checks.steadier(before, after)))
            if not (recipe.fall_back and candidates[-1].objection):
                start, before, change = detector, after, f"{change}{said} "
    if start is not source and len(classes := checks.not_helped(measured[SOURCE_MODEL], before)):
        fallback = source, classes
    is_untested = recipe.fall_back and recipe.shift and not model.site and start is source
    if is_untested and not (shift := checks.unsteady(before)).passed:
        candidates.append(Candidate(TEACHING, model, "", [shift]))
    elif (settings := recipe.teaching).epochs:
        teaching = MeanTeacher(start, settings) if settings.as_published else SelfTraining(start, settings, fallback)
        skipped = teaching.fit(files, trainer)
        after = measured[TEACHING] = Agreement.measured(teaching.teacher, sample)
        change += "The detector has learnt from its own surest detections on the target (self-training)."
        candidates.append(
            Candidate(
                TEACHING, saved(teaching.teacher), change, checks.no_collapse(before, after, model.classes, skipped)
            )
        )
        relations = figures.relations(teaching.teacher, teaching.heads.graph, sample[0]) if teaching.heads else []
    findings = figures.findings(measured, sample, model.classes)
    findings.sections, findings.curves = findings.sections + relations, trainer.curves
    return candidates, findings
