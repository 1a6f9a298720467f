"""The stages of `adapt`, and the verdict: statistics, then teaching, each kept only if a survey speaks for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from da_core.console import progress
from da_core.report import Report, Section
from da_core.training import Trainer

from irg_sfod import pictures
from irg_sfod.algorithm import MeanTeacher
from irg_sfod.boxes import Detections
from irg_sfod.detector import Detector
from irg_sfod.normalisation import live_norms, renormalised
from irg_sfod.recipes import Recipe
from irg_sfod.survey import SECOND_ZOOM, Survey, agreements, collapse, no_less_steady

LEAST_IMAGES = 16


@dataclass(frozen=True)
class Candidate:
    """A detector, with what it finds on the surveyed images."""

    name: str
    detector: Detector
    found: Sequence[Detections]
    survey: Survey

    @classmethod
    def of(cls, name: str, detector: Detector, files: Sequence[Path]) -> Self:
        first, second = (list(detector.detect(progress(files, name), zoom)) for zoom in (1, SECOND_ZOOM))
        return cls(name, detector, first, Survey.of(first, second, len(detector.classes)))


def adapted(source: Detector, files: Sequence[Path], recipe: Recipe, trainer: Trainer) -> tuple[Detector, Report]:
    """The detector to give the user, and why."""
    surveyed = [files[index] for index in torch.randperm(len(files))[: recipe.survey].tolist()]
    tried = [chosen := Candidate.of("source", source, surveyed)]
    if recipe.fall_back and len(files) < LEAST_IMAGES:
        reason = f"{len(files)} images are too few to tell a gain from a loss. Give at least {LEAST_IMAGES}."
        return source, _report(reason, chosen, tried, surveyed)

    notes = []
    if live_norms(source, recipe.statistics):
        tried.append(Candidate.of("renormalised", renormalised(source, surveyed, recipe.statistics), surveyed))
        if recipe.fall_back and not no_less_steady(chosen.survey, tried[-1].survey):
            notes.append("The target's statistics were left out: detections were no steadier with them.")
        else:
            chosen = tried[-1]
            notes.append("The first layers now normalise by the target's statistics.")
    if not recipe.teaching.epochs:
        return chosen.detector, _report(" ".join(notes) or "No stage applies.", chosen, tried, surveyed)

    teaching = MeanTeacher(chosen.detector, recipe.teaching)
    descent = teaching.fit(files, surveyed, trainer)
    tried.append(taught := Candidate.of("taught", teaching.teacher, surveyed))
    fault = "its losses diverged" if descent.diverged else collapse(chosen.survey, taught.survey, source.classes)
    if not fault:
        notes.append("Teaching raised the agreement between views, with no sign of collapse.")
    elif recipe.fall_back:
        notes.append(f"Teaching was undone: {fault}.")
    else:
        notes.append(f"Teaching may have harmed: {fault}. This recipe does not fall back.")
    chosen = chosen if fault and recipe.fall_back else taught

    report = _report(" ".join(notes), chosen, tried, surveyed)
    evidence = {**report.evidence, "collapse": fault, "skipped_steps": descent.skipped}
    sections = [*report.sections, *_relations(teaching, surveyed[0])]
    return chosen.detector, replace(report, evidence=evidence, sections=sections, curves=trainer.curves)


def _report(reason: str, chosen: Candidate, tried: Sequence[Candidate], files: Sequence[Path]) -> Report:
    source, classes = tried[0], chosen.detector.classes
    shown = {candidate.name: candidate for candidate in (source, tried[-1] if chosen is source else chosen)}
    overall = [
        {
            "detector": candidate.name,
            "detections per image": float(candidate.survey.expected.sum() / len(files)),
            "agreement": float(agreement),
            "kept": candidate is chosen,
        }
        for candidate, agreement in zip(tried, agreements([candidate.survey for candidate in tried]), strict=True)
    ]
    by_class = [
        {
            "class": name,
            "detector": candidate.name,
            "detections per image": float(candidate.survey.expected[label] / len(files)),
            "share of all": float(candidate.survey.mix[label]),
            "agreement": float(candidate.survey.agreement[label]),
        }
        for label, name in enumerate(classes)
        if any(candidate.survey.expected[label] for candidate in shown.values())
        for candidate in shown.values()
    ]
    rows = {name + " (kept)" * (candidate is chosen): candidate.found for name, candidate in shown.items()}
    sections = [
        Section(
            "Boxes before and after",
            f"Target images drawn at random, with the detections that score {pictures.SHOWN_SCORE} or more.",
            pictures.boxes_figure(files, rows, classes),
        ),
        Section(
            "Evidence",
            f"From {len(files)} target images. Detections count by their scores. Agreement is the share of them that "
            "returns in a smaller view of the same image: it shows steadiness, and cannot show a steady mistake.",
            table=overall,
        ),
        Section("By class", "A class that loses half of its steady detections counts as a collapse.", table=by_class),
    ]
    evidence = {"images": len(files), "detectors": overall, "classes": by_class}
    return Report("unchanged" if chosen is source else "adapted", reason, evidence, sections)


def _relations(teaching: MeanTeacher, file: Path) -> list[Section]:
    if not teaching.heads or not (figure := pictures.relations_figure(teaching.teacher, teaching.heads.graph, file)):
        return []
    text = (
        "How the graph relates the taught detector's best proposals in the first image above. Proposals are sorted "
        "by class, and each row runs from 0 to 1. Blocks on the diagonal mean that it groups them by class, and "
        "vertical stripes that it has learnt no grouping, which is usual after a short run."
    )
    return [Section("Relations before and after the graph", text, figure)]
