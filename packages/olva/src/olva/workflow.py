"""What the verbs do, from the user's files to the files that they get."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path

import torch
from da_core import AnyPath, InputError, Options, Report, Scores
from da_core.console import progress
from da_core.data.folders import find_files
from da_core.data.splits import TESTING
from da_core.data.tables import write_csv, write_table
from da_core.models.devices import pick_device
from da_core.settings import resolve
from da_core.storage.model_folder import vacant_for_model
from da_core.storage.outputs import staged, vacant, vacant_for_table
from da_core.training import Trainer

from olva.algorithm import align, retrain, supervise
from olva.evidence import judge, survey
from olva.geometry import Window
from olva.inference import framed, segment
from olva.layouts import RANKING, MaskedScans, Scans, draw, read_labelled, read_unlabelled
from olva.metrics import Match, match, summary
from olva.model import Model
from olva.nifti import SUFFIXES, Volume, labels_for
from olva.recipes import RECIPES, Alignment, Recipe, Retraining, SelfTraining, Structures
from olva.self_training import self_train
from olva.slices import Slices, stored
from olva.source import fit_grid, solid_classes, source_stacks, usual_classes
from olva.structures import covered, find_regions, find_structures, nnunet_labels, refuse_ignored, values_in


def train(source: AnyPath, out: AnyPath, options: Options) -> None:
    out, recipe, data = vacant_for_model(out, options.overwrite), resolve(RECIPES, options), read_labelled(source)
    trainer = Trainer.start(options, recipe, data.inputs.items, data.labels)
    with _untrained(data, recipe, trainer.device) as (model, home):
        supervise(model, home, trainer)
    model.save(out)


def adapt(source: AnyPath, target: AnyPath, out: AnyPath, start: AnyPath | None, options: Options) -> Report:
    from olva.reporting import sections

    out, recipe, data = vacant_for_model(out, options.overwrite), resolve(RECIPES, options), read_labelled(source)
    scans, settings = read_unlabelled(target), recipe.adaptation
    if shared := {file.resolve() for file in data.inputs.items} & {file.resolve() for file in scans.items}:
        raise InputError(f"{min(shared)}: is in both --source and --target. Give each domain a folder of its own.")
    scans = draw(scans, recipe.target_scans, options.seed)
    given = Model.load(start, pick_device(options.device)) if start else None
    inputs = (data.inputs.items, data.labels, scans.items, start and Path(start, "weights.safetensors"))
    trainer = Trainer.start(options, recipe, *inputs)
    with trainer, _untrained(data, recipe, trainer.device) as (model, home):
        _check(scans, model)
        if given and (differing := _difference(given, model)):
            raise InputError(f"{start}: differs in {differing}. Use the source and settings of train, or no --model.")
        before = given
        if not isinstance(settings, Alignment):
            if given:
                model.network.load_state_dict(given.network.state_dict())
            else:
                supervise(model, home, trainer)
            before = copy.deepcopy(model)
        stacks = (framed(before or model, Volume.open(path), trained=bool(before)) for path in scans.items)
        with stored(progress(stacks, "reading target", len(scans))) as away:
            surveys = {"before": survey(before, home, away)} if before else {}
            if settings:
                torch.manual_seed(options.seed + 1)  # so that --model gives the same result as training here
                _adapt(model, home, away, trainer)
                surveys["after"] = survey(model, home, away)
                verdict, reason = judge(surveys.get("before"), surveys["after"], isinstance(settings, SelfTraining))
            else:
                verdict, reason = "unchanged", "This recipe learns from the source alone."
            evidence = {when: found.figures for when, found in surveys.items()}
            report = Report(verdict, reason, evidence, sections(surveys, model, away, scans.ids), trainer.curves)
    (before if before and verdict == "unchanged" else model).save(out, report)
    return report


def predict(folder: AnyPath, path: AnyPath, out: AnyPath, options: Options) -> None:
    scans = read_unlabelled(path)
    out = _vacant_for_masks(out, options.overwrite, scans)
    model, ranking = Model.load(folder, pick_device(options.device)), []
    volumes = [Volume.open(file) for file in scans.items]
    with staged(out) as masks:
        for name, scan in progress(zip(scans.ids, volumes, strict=True), "segmenting", len(scans)):
            mask, plausibility = segment(model, scan)
            (masks / name).parent.mkdir(parents=True, exist_ok=True)
            scan.write_mask(mask, masks / name)
            ranking.append((name, round(plausibility, 1)))
        write_csv(masks / RANKING, ["id", "plausibility"], sorted(ranking, key=lambda row: row[1]))


def evaluate(folder: AnyPath, path: AnyPath, table: AnyPath | None, options: Options) -> Scores:
    table = vacant_for_table(table, options.overwrite, option="--table") if table else None
    model, data = Model.load(folder, pick_device(options.device)), read_labelled(path, TESTING)
    labels, regions = nnunet_labels(data.inputs.origin), find_regions(data.inputs.origin) or model.regions
    scans, rows = [], []
    for name, file, truth in progress(
        zip(data.inputs.ids, data.inputs.items, data.labels, strict=True), "scoring", len(data)
    ):
        matches, plausibility = _scored(model, Volume.open(file), truth, regions, labels)
        scans.append(matches)
        rows += [(name, structure, *astuple(found), plausibility) for structure, found in matches.items()]
    if not rows:
        raise InputError(f"{path}: its masks and the model's are all empty, so there is nothing to score.")
    if table:
        with staged(table) as scratch:
            write_table(scratch, ["id", "structure", "dice", "assd_mm", "hd95_mm", "plausibility"], rows)
    return summary(scans)


@contextmanager
def _untrained(data: MaskedScans, recipe: Recipe, device: torch.device) -> Iterator[tuple[Model, Slices]]:
    """A model shaped by the source, and the source on its grid."""
    structures = find_structures(data, recipe.structures)
    grid = fit_grid(data, structures, recipe.slicing)
    with stored(source_stacks(data, structures, grid)) as home:
        solid = solid_classes(home, len(structures) + 1) if recipe.prune else []
        model = Model.untrained(recipe, grid, structures, solid, usual_classes(home, len(structures) + 1), device)
        model.regions.update(find_regions(data.inputs.origin))
        yield model, home


def _adapt(model: Model, home: Slices, away: Slices, trainer: Trainer) -> None:
    match settings := model.recipe.adaptation:
        case SelfTraining():
            self_train(model, home, away, settings, trainer)
        case Alignment():
            align(model, home, away, settings, trainer)
        case Retraining():
            retrain(model, home, away, settings, trainer)


def _difference(a: Model, b: Model) -> str | None:
    """What keeps one model's weights from serving the other."""
    same = {
        "network": a.recipe.network == b.recipe.network,
        "slicing": a.recipe.slicing == b.recipe.slicing,
        "structures": list(a.structures.values()) == list(b.structures.values()),
        "its source's geometry": a.grid == b.grid,
    }
    return next((name for name, alike in same.items() if not alike), None)


def _check(scans: Scans, model: Model) -> None:
    """Read each scan once, so that a bad one is refused before training rather than after."""
    for path in progress(scans.items, "checking target"):
        Window.centred(scan := Volume.open(path), model.grid)
        scan.intensities()


def _scored(
    model: Model, scan: Volume, path: Path, regions: Structures, labels: Structures
) -> tuple[dict[str, Match], float]:
    """Unless the user chose the structures, a value that the model never learnt counts as a missed one."""
    truth, (mask, plausibility) = labels_for(scan, path), segment(model, scan)
    values, known = values_in(truth, path), [value for group in model.structures.values() for value in group]
    if values and set(values).isdisjoint(known) and not model.recipe.structures:
        raise InputError(f"{path}: holds {values}, but the model's values are {known}. Renumber the masks.")
    refuse_ignored(values, labels, path)
    structures = regions or model.structures
    unknown = set(values).difference(known, *structures.values())
    structures = model.recipe.structures or structures | {str(value): [value] for value in sorted(unknown)}
    found = {
        name: match(covered(mask, group), covered(truth, group), scan.affine) for name, group in structures.items()
    }
    return {name: entry for name, entry in found.items() if entry}, plausibility


def _vacant_for_masks(out: AnyPath, overwrite: bool, scans: Scans) -> Path:
    """Even `overwrite` replaces only earlier predictions, never a folder of scans or of drawn masks."""
    out = vacant(out, overwrite, *scans.items)
    if out.name.lower().endswith(SUFFIXES):
        raise InputError(f"{out}: --out names a folder, in which each mask gets its scan's name.")
    if out.is_file() or (out.is_dir() and any(out.iterdir()) and not (out / RANKING).exists()):
        raise InputError(f"{out} exists and is not a folder of predictions. Choose another --out.")
    if stale := set(find_files(out, SUFFIXES) if out.is_dir() else ()) - {out / name for name in scans.ids}:
        raise InputError(f"{min(stale)}: is another scan's mask, and would pass for a new one. Choose another --out.")
    return out
