"""gues for da-core's workflow. Its predictor is a stream, and a grader by itself is a stream with no stage."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from da_core import Candidate, InputError, Method, Predictor
from da_core.console import note_left_out
from da_core.data import Array, Labelled, Unlabelled
from da_core.data.samples import require_classes
from da_core.labelling.sheets import Sheet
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

# So many other images tell a lesson the scale of the grader's answers, and the mix of grades.
UNLABELLED = 256


class GuesMethod(Method[Stream]):
    task: Grading = Grading()
    predictor, recipes, optional_stages = Stream, RECIPES, OPTIONAL_STAGES
    grader: BlackBox | None = None
    """The one that `adapt` works on."""
    streamed: Stream

    @property
    def repeated(self) -> dict[str, str]:
        """A grader that a folder cannot hold is named again. A server's name has no credential."""
        if not self.grader or self.grader.record["kind"] in ("trained", "onnx"):
            return super().repeated
        name = self.grader.name if self.grader.record["kind"] != "function" or ":" in self.grader.name else "GRADER"
        return super().repeated | {"options": shlex.quote(f"--grader={name}")}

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
        stream, self.grader = Stream(model.grader, self.recipe, self.options), model.grader
        for _, pixels in stream.batches(zip(target.ids, target.items, strict=True)):
            stream.answer(pixels, learn=True)
        self.findings = findings(stream, len(target), [], {})
        self.streamed = stream
        return stream.candidates()

    def learn(self, model: Stream, source: None, target: Unlabelled[Any], sheet: Sheet) -> list[Candidate[Stream]]:
        self.teach(self.streamed, target, sheet)
        self.findings.cautions.append("These figures are of the pass without labels.")
        return self.streamed.candidates()[-1:]

    def teach(self, stream: Stream, target: Unlabelled[list[Path]], sheet: Sheet) -> None:
        """Give the stream a lesson from the sheet, and from some of the other images."""
        if not stream.regrader:
            raise InputError(f"The recipe {self.options.recipe} cannot learn from labels. Use the default one.")
        labels = self.task.positions(sheet, stream.predict(target.take(sheet.rows[:1])).classes)
        note_left_out("--labels", int(np.sum(labels < 0)), "with no grade", "image")
        if len(np.unique(labels[labels >= 0])) < 2:
            raise InputError("The labels hold fewer than two grades, so there is nothing to learn. Label more cases.")
        others = np.delete(np.arange(len(target)), sheet.rows)[:UNLABELLED]
        stream.teach(target.take(sheet.rows[labels >= 0]), labels[labels >= 0], target.take(others))

    def export(self, model: Predictor, out: Path, check: Unlabelled[Any] | None) -> None:
        from gues.onnx_export import export_stream

        assert isinstance(model, Stream)
        export_stream(model, out, check)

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
