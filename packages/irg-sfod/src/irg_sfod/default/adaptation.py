"""The stages of `adapt`, each with its checks: AdaBN, then self-training on an EMA teacher's pseudo-labels."""

from collections.abc import Sequence
from pathlib import Path

import torch
from da_core import Candidate, Options
from da_core.console import progress
from da_core.report import Findings
from da_core.training import Trainer
from da_core.verdict import SOURCE_MODEL

from irg_sfod.default import checks, figures
from irg_sfod.default.adabn import adabn
from irg_sfod.default.pseudo_labels import PerClassTeacher
from irg_sfod.faster_rcnn.conversion import built, saved
from irg_sfod.faster_rcnn.detector import Detector
from irg_sfod.io.models import SavedDetector
from irg_sfod.paper.algorithm import MeanTeacher
from irg_sfod.recipes import Recipe

ADABN, TEACHING = "AdaBN", "self-training"


def adapt(
    model: SavedDetector, files: Sequence[Path], recipe: Recipe, options: Options, identity: str
) -> tuple[list[Candidate[SavedDetector]], Findings]:
    start, trainer = built(model, options.device), Trainer.start(options, identity)
    sample = [files[index] for index in torch.randperm(len(files))[: recipe.survey].tolist()]
    measured, candidates, relations = dict[str, checks.Agreement](), list[Candidate[SavedDetector]](), []

    def measure(name: str, detector: Detector) -> checks.Agreement:
        first, second = (list(detector.detect(progress(sample, name), zoom)) for zoom in (1, checks.SECOND_ZOOM))
        return measured.setdefault(name, checks.Agreement.of(first, second, len(model.classes)))

    before, change = measure(SOURCE_MODEL, start), ""
    if detector := adabn(start, sample, recipe.statistics):
        after = measure(ADABN, detector)
        said = "The first layers now allow for the target's colours and contrast (AdaBN)."
        candidates.append(Candidate(ADABN, saved(detector), said, [checks.no_less_steady(before, after)]))
        if not (recipe.fall_back and candidates[0].objection):
            start, before, change = detector, after, f"{said} "
    if (settings := recipe.teaching).epochs:
        teaching = MeanTeacher(start, settings) if settings.as_published else PerClassTeacher(start, settings, sample)
        skipped = teaching.fit(files, trainer)
        signs = checks.no_collapse(before, measure(TEACHING, teaching.teacher), model.classes, skipped)
        change += "The detector has learnt from its own surest detections on the target (self-training)."
        candidates.append(Candidate(TEACHING, saved(teaching.teacher), change, signs))
        relations = figures.relations(teaching.teacher, teaching.heads.graph, sample[0]) if teaching.heads else []
    findings = figures.findings(measured, sample, model.classes)
    findings.sections, findings.curves = findings.sections + relations, trainer.curves
    return candidates, findings
