"""gues for da-core's workflow. Its predictor is a stream, and a grader by itself is a stream with no stage."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from da_core import Candidate, InputError, Method
from da_core.data import Array, Labelled, Unlabelled
from da_core.data.samples import require_classes
from da_core.models.user_models import is_foreign
from da_core.storage.carried import whereabouts
from da_core.storage.model_folder import StoredModel, unpacking

from gues.grading import Grading
from gues.io import trained
from gues.io.black_box import RETINOPATHY, BlackBox
from gues.io.calling import Calling
from gues.io.graders import Grader, open_grader
from gues.recipes import OPTIONAL_STAGES, RECIPES, Recipe
from gues.stream import Stream


class GuesMethod(Method[Stream]):
    task, predictor, recipes, optional_stages = Grading(), Stream, RECIPES, OPTIONAL_STAGES

    def train(self, source: Labelled[list[Path], Array]) -> Stream:
        require_classes(source)
        if source.classes == (*RETINOPATHY, "5"):
            raise InputError(
                f"{source.inputs.origin}: has a grade 5, which in DDR means ungradable. Label those images "
                "`ungradable` or, if it is a true grade, call the classes grade0 to grade5."
            )
        return Stream(trained.fit(source, self.recipe, self.options), Recipe())

    def candidates(self, model: Stream, source: None, target: Unlabelled[Any]) -> list[Candidate[Stream]]:
        """One pass over data in memory. From a folder to a folder, `online` does the same and can be continued."""
        from gues.figures import findings

        if self.arguments.predictions or self.arguments.images or self.arguments.follow:
            raise InputError("`predictions`, `images` and `follow` need paths as the target and as `out`.")
        stream = Stream(model.grader, self.recipe, self.options)
        for _, pixels in stream.batches(zip(target.ids, target.items, strict=True)):
            stream.answer(pixels, learn=True)
        self.findings = findings(stream, len(target), [], {})
        return stream.candidates()

    def load(self, model: Grader) -> Stream:
        if callable(model) or is_foreign(model) or not Path(model).is_dir():
            if self.arguments.grader is not None:
                raise InputError("--grader goes with a folder from `gues adapt`. Leave it out, or give that folder.")
            return Stream(open_grader(model, self.arguments.calling, self.options.device), Recipe())
        self.arguments.calling.require_plain(str(model))
        stored = StoredModel.load(model, self.name)
        with unpacking(model):
            recipe, seed = Recipe.model_validate(stored.details.get("settings", {})), stored.details.get("seed", 0)
            return Stream(self._grader_of(stored), recipe, replace(self.options, seed=seed)).resume(stored)

    def load_source_model(self, folder: Path) -> Stream:
        return Stream(self.load(folder).grader, Recipe())

    def _grader_of(self, stored: StoredModel) -> BlackBox:
        """A function or server must be named again: a folder could be anyone's."""
        record, named = stored.details["grader"], self.arguments.grader
        if named is None and record["kind"] == "trained":
            return trained.restore(stored, self.options.device)
        if named is None and record["kind"] == "onnx":
            file = whereabouts(record, stored.folder)
            named = file if file.suffix.lower() == ".onnx" and file.is_file() else None
        if named is None:
            raise InputError(f"{stored.folder} was adapted with {record['name']}. If you trust it, give --grader.")
        options = {} if record["kind"] == "trained" else stored.details["options"]
        return open_grader(named, Calling(**options, timeout=self.arguments.calling.timeout), self.options.device)
