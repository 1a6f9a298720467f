"""What olva supplies to da-core's workflow: a source-only segmenter, and one adapted candidate."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import torch
from da_core import AnyPath, Candidate, InputError, Method, Predictor, Scores
from da_core.console import progress
from da_core.data import Data
from da_core.labelling.sheets import Sheet
from da_core.models.devices import kind_of
from da_core.settings import resolve
from da_core.storage.model_folder import prefixed
from da_core.storage.outputs import claimed, vacant_for_table
from da_core.training import Trainer

from olva.default.checks import cautions, checks, diagnose, fit_check, structure_checks
from olva.default.pseudo_labels import PseudoLabels
from olva.default.self_training import self_train
from olva.default.sizes import size_limits
from olva.io.bundles import files_of
from olva.io.layouts import MaskedScans, Scans, draw
from olva.io.nifti import Volume
from olva.model import Model
from olva.paper.algorithm import align, retrain, supervise
from olva.preprocessing.geometry import Window
from olva.preprocessing.slices import Stack, stored
from olva.recipes import RECIPES, Alignment, Recipe, Retraining, SelfTraining
from olva.source import Source, drawn_stacks
from olva.task import Segmentation


class Olva(Method[Model]):
    task, predictor, recipes = Segmentation(), Model, RECIPES

    given: Model | None = None

    @cached_property
    def recipe(self) -> Recipe:
        """The default's plan is that of a given model, or else suits the device."""
        given = self.given and self.given.recipe
        is_large = given.network.width > 1 if given else kind_of(self.options.device) == "cuda"
        plan = RECIPES["large" if is_large else "small"]
        if given and given.network.kind == plan.network.kind:
            plan = plan.model_copy(update={"network": given.network, "slicing": given.slicing})
        return resolve(RECIPES | {"default": plan}, self.options, self.optional_stages)

    @property
    def falls_back(self) -> bool:
        return isinstance(self.recipe.adaptation, SelfTraining)

    def meet(self, model: AnyPath | Predictor) -> None:
        if isinstance(given := model if isinstance(model, Predictor) else self.load(model), Model):
            self.task, self.given = Segmentation(given.grid.channels), given

    def read_source(self, source: Data) -> MaskedScans:
        self.source = Source(super().read_source(source), self.recipe, self.resources)
        self.task = Segmentation(self.source.grid.channels)
        return self.source.data

    def read_target(self, target: Data) -> Scans:
        scans, ours = self.task.unlabelled(target), self.source.data.inputs.items
        if shared := {file.resolve() for file in ours} & {file.resolve() for file in scans.items}:
            raise InputError(f"{min(shared)}: is in both --source and --target. Give each domain a folder of its own.")
        scans = draw(scans, self.recipe.target_scans, self.options.seed)
        for path in progress(scans.items, "checking target"):
            Window.centred(scan := Volume.open(path), self.source.grid)
            list(scan.channels())
        return scans

    def train(self, source: MaskedScans) -> Model:
        trainer = self._trainer()
        supervise(model := self.source.untrained(trainer.device), self.source.slices, trainer)
        self.findings.curves |= trainer.curves
        return model

    def candidates(self, model: Model, source: MaskedScans, target: Scans) -> Iterator[Candidate[Model]]:
        from olva.default.figures import sections  # predict need not wait for matplotlib

        trainer = self._trainer(list(map(files_of, target.items)), prefixed("start", model.network.state_dict()))
        adapted, home, settings = self.source.untrained(trainer.device), self.source.slices, self.recipe.adaptation
        _require_alike(model, adapted)
        if not isinstance(settings, Alignment):  # the paper trains from scratch
            adapted.network.load_state_dict(model.network.state_dict())
        model.network.to(trainer.device)
        stacks = (next(model.windows(Volume.open(path)))[1] for path in target.items)
        away = self.away = self.resources.enter_context(stored(progress(stacks, "reading target", len(target))))
        found = {"before": (before := diagnose(model, home, away))}
        torch.manual_seed(self.options.seed + 1)  # so that --model gives the same result as training here
        match settings:
            case SelfTraining():
                self_train(adapted, home, PseudoLabels(away, set()), size_limits(model, before), settings, trainer)
                change = "The model learnt from its own masks of the target, and from the source in the target's look."
            case Alignment():
                align(adapted, home, away, settings, trainer)
                change = "A new model was trained with both domains' latent codes aligned by optimal transport."
            case Retraining():
                retrain(adapted, home, away, settings, trainer)
                change = "The latent layer was retrained to align both domains by optimal transport."
        final = before
        if settings:
            after = found["after"] = diagnose(adapted, home, away)
            signs = [*checks(before.figures, after.figures), *structure_checks(before, after)]
            yield (candidate := Candidate(settings.kind, adapted, change, signs))
            final = before if self.falls_back and candidate.objection else after
        self.findings.cautions += cautions(before.figures, final.figures)
        self.findings.evidence |= {when: diagnosis.figures for when, diagnosis in found.items()}
        self.findings.sections += sections(found, adapted, away, target.ids)
        self.findings.curves |= trainer.curves

    def learn(self, model: Model, source: MaskedScans, target: Scans, sheet: Sheet) -> Iterator[Candidate[Model]]:
        others = (self.away.stack(row) for row in range(len(target)) if row not in sheet.rows)
        slices = self.resources.enter_context(stored(chain(drawn_stacks(model, sheet.truth), others)))
        weights = prefixed("start", model.network.state_dict())
        trainer = self._trainer(list(map(files_of, target.items)), sheet.truth.labels, weights)
        taught, drawn = replace(model, network=copy.deepcopy(model.network)), range(len(sheet))
        self_train(taught, self.source.slices, PseudoLabels(slices, set(drawn)), {}, self.recipe.learning, trainer)
        self.findings.curves |= trainer.curves
        change = (
            f"The model learnt from {len(sheet)} scans with masks, together with the rest. New masks must verify it."
        )
        yield Candidate("learning from labels", taught, change, [fit_check(model, taught, slices, drawn)])

    def evaluate(self, model: Model, truth: MaskedScans) -> Scores:
        if table := self.arguments.table:
            self.resources.enter_context(claimed(table))
            table = vacant_for_table(table, self.options.overwrite, option="--table")
        return Segmentation().score(model.predict(truth.inputs, self.options.device), truth, table)

    def export(self, model: Predictor, out: Path, check: Scans | None) -> None:
        from olva.onnx_export import export

        assert isinstance(model, Model)
        model.network.cpu()
        made_up = Stack(torch.randn(4, model.grid.channels, model.grid.size, model.grid.size), 1)
        scans = map(model.opened, check.items) if check else ()
        export(model, out, (stack for scan in scans for _, stack in model.windows(scan)) if check else [made_up])

    def _trainer(self, *inputs: object) -> Trainer:
        """Seeds torch. Its checkpoints last until the verb ends well."""
        files = list(map(files_of, self.source.data.inputs.items)), self.source.data.labels
        return self.resources.enter_context(Trainer.start(self.options, self.recipe, *files, *inputs))


def _require_alike(given: Model, wanted: Model) -> None:
    """Refuse a model whose weights cannot serve this source and recipe."""
    differences = {
        "network": given.recipe.network != wanted.recipe.network,
        "slicing": given.recipe.slicing != wanted.recipe.slicing,
        "structures": list(given.structures.values()) != list(wanted.structures.values()),
        "its source's geometry": given.grid.model_dump(exclude={"reach_mm"})
        != wanted.grid.model_dump(exclude={"reach_mm"}),
    }
    if differing := next(filter(differences.get, differences), None):
        raise InputError(f"--model differs in {differing}. Use the source and settings of train, or no --model.")
