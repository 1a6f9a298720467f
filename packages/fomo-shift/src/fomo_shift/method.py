"""What fomo-shift supplies to da-core's workflow."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from da_core import AnyPath, Candidate, InputError, Method, Predictor, Scores
from da_core.console import notes
from da_core.data import Array, Data, Labelled, Unlabelled
from da_core.data.samples import Samples, holds_slides, require_classes
from da_core.errors import NoLabelsError
from da_core.verdict import decide

from fomo_shift.brought import brought_model, is_brought
from fomo_shift.heads.training import Source, Truth, inputs_of, with_trained_head, with_user_head
from fomo_shift.heads.user_head import UserHead, load_head
from fomo_shift.io.slides import Slides, features
from fomo_shift.maps import Identity
from fomo_shift.model import Model
from fomo_shift.recipes import RECIPES, Default


class FomoShiftMethod(Method[Model]):
    predictor, recipes = Model, RECIPES
    reference: Array | Slides | None = None
    no_labels: NoLabelsError | None = None

    @property
    def falls_back(self) -> bool:
        return isinstance(self.recipe.adapter, Default)

    def read_source(self, source: Data) -> Source:
        try:
            return self.task.unlabelled(source) if self.arguments.head == "none" else super().read_source(source)
        except NoLabelsError as error:
            self.no_labels = error
            return self.task.unlabelled(source)

    def read_target(self, target: Data) -> Unlabelled[Samples]:
        self.no_labels = None  # there is a target to correct, so the model is of use without a head
        return super().read_target(target)

    def train(self, source: Source) -> Model:
        data, truth, head = inputs_of(source), source if isinstance(source, Labelled) else None, self.arguments.head
        self._require_no_stray_option()
        if self.no_labels:
            raise self.no_labels
        if self.recipe.head.pooling == "attention" and not holds_slides(data):
            raise InputError(f"{data.origin}: attention pooling needs a folder with one tile embedding file a slide.")
        if truth and not head:
            require_classes(truth)
        elif not head:
            notes.info("%s: no labels found, so no head is trained", data.origin)
        encoder = self.recipe.encoder.pinned() if isinstance(data.items, list) and not holds_slides(data) else None
        x = self.reference = features(data, encoder, self.options.device)
        width = x.width if isinstance(x, Slides) else x.shape[1]
        model = Model(self.recipe, encoder, width, data.columns, holds_slides(data))
        if head not in (None, "none"):
            return with_user_head(model, x, truth, load_head(head, data.columns), self.arguments.classes)
        return with_trained_head(model, x, truth, self.options) if truth else model

    def brought(self, model: Any, source: Source | None) -> Model | None:
        if is_brought(model):
            return brought_model(model, source, self.recipe, self.arguments, self.options.device)
        self._require_no_stray_option()
        return None

    def candidates(
        self, model: Model, source: Source | None, target: Unlabelled[Samples]
    ) -> Iterator[Candidate[Model]]:
        """Corrections inside the user's network come first. Those of the embeddings start from the chosen one."""
        if self.reference is None:  # the model was given, not trained
            self._require_fit(model, source)
        home, inner = None if source is None else inputs_of(source), list[Candidate[Model]]()
        if model.network and self.falls_back:
            from fomo_shift.network.algorithm import network_candidates

            yield from (inner := network_candidates(model, home, target, self.findings, self.options))
        if home is None and not self.falls_back:
            raise InputError(f"The recipe {self.options.recipe} compares embeddings with the source's. Give --source.")
        if home is not None:
            base, verdict = decide(model, inner)
            earlier = next((candidate.change for candidate in inner if candidate.name == verdict.chosen), "")
            for candidate in self._corrected(model, base, home, target):
                yield replace(candidate, change=f"{earlier} {candidate.change}".strip())

    def _corrected(
        self, model: Model, base: Model, home: Unlabelled[Samples], target: Unlabelled[Samples]
    ) -> Iterator[Candidate[Model]]:
        """`model` embeds the source, and `base` the target."""
        from fomo_shift.adaptation import fit_adapter
        from fomo_shift.figures import add_findings

        reference = model.features(home, self.options.device) if self.reference is None else self.reference
        shifted = base.features(target, self.options.device)
        head, groups = None if model.attends else model.head, (target.groups, home.groups)
        fitted = fit_adapter(shifted, reference, head, self.recipe.adapter, self.options, target.origin, groups)
        add_findings(self.findings, fitted, model)
        recipe = model.recipe.model_copy(update={"adapter": self.recipe.adapter})
        for candidate in fitted.candidates:
            corrected = replace(base, recipe=recipe, correction=candidate.predictor)
            predictor = model if isinstance(candidate.predictor, Identity) else corrected
            yield Candidate(candidate.name, predictor, candidate.change, candidate.checks)

    def load(self, model: AnyPath) -> Model:
        """A model folder never makes us import anything: a function must be named again with --head."""
        found = super().load(model)
        if not self.arguments.head:
            return found
        if not isinstance(found.head, UserHead) or found.head.graph:
            raise InputError("--head is only for a model that was adapted with module:function. Leave it out.")
        return replace(found, head=found.head.imported_again(self.arguments.head, found.columns))

    def evaluate(self, model: Model, truth: Truth) -> Scores:
        x, ids = model.features(truth.inputs, self.options.device), truth.inputs.ids
        scores, others = self.task.score(model.classify(ids, x), truth), {}
        if not (isinstance(model.correction, Identity) or model.retuned):
            before = self.task.score(replace(model, correction=Identity()).classify(ids, x), truth)
            others = {f"{name}_unadapted": value for name, value in before.metrics.items()}
        others |= {f"{name}_on_source": value for name, value in model.source_scores.items()}
        return replace(scores, metrics={**scores.metrics, **others})

    def export(self, model: Predictor, out: Path, check: Unlabelled[Any] | None) -> None:
        if out.suffix.lower() == ".onnx" or not getattr(model, "base", model).network:  # type: ignore[union-attr]
            return super().export(model, out, check)
        from fomo_shift.network.native import export_native

        return export_native(model, out)

    def _require_no_stray_option(self) -> None:
        if self.arguments.classes and self.arguments.head in (None, "none"):
            raise InputError("--classes names the outputs of your own model. Add --model or --head, or leave it out.")
        if self.arguments.preprocess:
            raise InputError("--preprocess is for an image classifier of your own. Add --model, or leave it out.")

    def _require_fit(self, model: Model, source: Source | None) -> None:
        if source is None and not model.network:
            raise InputError("This --model keeps no statistics of its own data. Give some of that data as --source.")
        if not isinstance(model.correction, Identity) or model.retuned:
            raise InputError("--model is adapted already. Give the folder `source` inside it, or one from train.")
        if (
            isinstance(source, Labelled)
            and not (isinstance(model.head, UserHead) or model.network)
            and tuple(model.classes) != source.classes
        ):
            raise InputError(f"{source.inputs.origin}: its classes are not those of --model. Give that model's source.")
        asked, usual = self.recipe, RECIPES[self.options.recipe]
        named = model.encoder and asked.encoder != usual.encoder
        other_encoder = named and getattr(model.encoder, "identity", None) != asked.encoder.pinned().identity
        if other_encoder or asked.head not in (usual.head, model.recipe.head):
            raise InputError("--model was trained with another encoder or head. Leave out those settings, or it.")
