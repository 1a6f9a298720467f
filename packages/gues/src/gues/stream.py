"""The stream: an optional editor of images, the grader, and an optional adapter of its answers or weights."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from da_core import DEFAULTS, Candidate, InputError, Options, Predictions, Predictor
from da_core.console import progress
from da_core.data import Array, Unlabelled
from da_core.data.images import open_image, square_image
from da_core.models.predictor import History
from da_core.settings import resolve
from da_core.storage.model_folder import State, StoredModel, prefixed, under
from da_core.verdict import decide

from gues.default.regrading import Regrader
from gues.io.black_box import AnswerError, BlackBox
from gues.io.calling import PLAIN, Calling
from gues.io.graders import Grader, open_grader
from gues.io.probe import require_same_grader
from gues.recipes import OPTIONAL_STAGES, RECIPES, Recipe
from gues.running_means import RunningMeans

MOST_PIXELS = 2**26


class Answer(NamedTuple):
    """`edited` is what the grader saw. `own` holds its probabilities for the untouched images, where we asked."""

    edited: Array
    scores: Array
    own: Array | None


class Stream(Predictor):
    """Each of the `stages` is called with images and whether to learn, and has `state`, `restore` and `measured`."""

    def __init__(self, grader: BlackBox, recipe: Recipe, options: Options = DEFAULTS) -> None:
        self.grader, self.recipe, self.seed, self.means = grader, recipe, options.seed, RunningMeans()
        self.regrader = Regrader(grader, recipe.regrading) if recipe.regrading else None
        self.editor: Any = None
        self.adapter: Any = self.regrader
        if recipe.generator or recipe.tuning:
            from gues.baselines import EDITORS, Tuner

            self.editor = (kind := recipe.generator) and EDITORS[kind.mode](kind, options.device, self.seed)
            self.adapter = Tuner(grader, recipe.tuning) if recipe.tuning else self.regrader
        self.stages = {key: stage for key, stage in (("editor", self.editor), ("answerer", self.adapter)) if stage}

    def answer(self, batch: Array, learn: bool) -> Answer:
        if len({np.shape(image) for image in batch}) > 1:
            raise InputError("The images of a batch must have one size. Resize them, or give them one at a time.")
        images = np.asarray(batch)
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3:
            raise InputError(f"A batch must be uint8 of shape N × H × W × 3, not {images.dtype} {images.shape}.")
        if not len(images):
            return Answer(images, np.empty((0, len(self.grader.classes))), None)
        edited = self.editor(images, learn) if self.editor else images
        scores, own = self.adapter(edited, learn) if self.adapter else (self.grader(edited), None)
        if learn:
            grades, said = self.grader.grades, scores.argmax(1)
            means = {"adapted": float(self.verdict == "adapted"), "grade": grades[said].mean()}
            if own is not None:
                means |= {"own_grade": grades[own.argmax(1)].mean(), "changed": np.mean(own.argmax(1) != said)}
            for stage in self.stages.values():
                means |= stage.measured
            self.means.add(len(images), means)
        return Answer(edited, scores, own)

    def predict(self, data: Unlabelled[list[Path]], device: str = "auto") -> Predictions:
        if self.grader.on_files and not self.stages:
            scores = self.grader.on_files(data.items)
        else:
            files = progress(zip(data.ids, data.items, strict=True), "Grading", len(data))
            scores = np.concatenate([self.answer(pixels, learn=False).scores for _, pixels in self.batches(files)])
        return Predictions.most_probable(data.ids, self.grader.classes, scores)

    def teach(self, labelled: Unlabelled[list[Path]], labels: Array, others: Unlabelled[list[Path]]) -> None:
        """`labels` are positions among the classes. Of the `others`, any that cannot be read or graded are left out."""
        regrader = self.regrader
        assert regrader
        files = progress(zip(labelled.ids, labelled.items, strict=True), "Grading the labelled images", len(labelled))
        seen = [regrader.look(pixels, self.grader(pixels)) for _, pixels in self.batches(files)]
        files = progress(zip(others.ids, others.items, strict=True), "Grading other images", len(others))
        for _, pixels in self.batches(files, lambda *_: None):
            with suppress(AnswerError):
                seen.append(regrader.look(pixels, self.grader(pixels)))
        logs, spots = map(np.concatenate, zip(*seen, strict=True))
        regrader.teach(logs, spots, labels)

    @property
    def history(self) -> History:
        """A stream always has its source model at hand."""
        history = replace(super().history, source=None)
        if self.verdict == "unchanged":
            return history
        (source := Stream(self.grader, Recipe())).remember(History(history.domains))
        return replace(history, source=source)

    def batches(
        self, files: Iterable[tuple[str, Path]], skip: Callable[[str, InputError], None] | None = None
    ) -> Iterator[tuple[list[str], Array]]:
        """Ids and pixels. A batch ends early where the shape changes. With `skip`, an unreadable file is no error."""
        size, batch = self.grader.calling.size or self.recipe.size, dict[str, Array]()
        for name, file in files:
            try:
                image = square_image(file, size, self.grader.fit) if size else np.asarray(open_image(file))
            except InputError as error:
                if not skip:
                    raise
                skip(name, error)
                continue
            full = len(batch) == self.recipe.batch or len(batch) * image.size > 3 * MOST_PIXELS
            if batch and (full or image.shape != next(iter(batch.values())).shape):
                yield list(batch), np.stack(list(batch.values()))
                batch = {}
            batch[name] = image
        if batch:
            yield list(batch), np.stack(list(batch.values()))

    def candidates(self) -> list[Candidate[Any]]:
        """The stream already answers as the last of these that passes its checks."""
        change = "This recipe adapts whatever the evidence, and may do harm: only the default one falls back."
        steps = self.regrader.steps if self.regrader else [("test-time adaptation", change, [])] * bool(self.stages)
        return [Candidate(name, self, change, checks) for name, change, checks in steps]

    @property
    def verdict(self) -> str:
        return decide(self.grader, self.candidates())[1].verdict

    def state(self) -> State:
        """The details hold no credential. The default recipe's weights are the grader's answers for single images."""
        grader, weights = self.grader, prefixed("history", self.means.totals)
        for name, stage in self.stages.items():
            weights |= prefixed(name, stage.state())
        options = {name: value for name, value in asdict(grader.calling).items() if name != "timeout"}
        details = {name: getattr(grader, name) for name in ("classes", "answers", "fit", "probe")}
        details |= {"grader": grader.record, "options": options | {"classes": list(options["classes"])}}
        details |= {"settings": self.recipe.model_dump(mode="json", exclude={"encoder", "c", "finetuning"})}
        return details | {"seed": self.seed, "holds_samples": bool(self.regrader)}, {**grader.weights, **weights}

    def resume(self, stored: StoredModel) -> Self:
        """Take up what was learned, if it was about this grader. Format 1 has no probe, and cut out the centre."""
        grader, details = self.grader, stored.details
        grader.classes, grader.answers = tuple(details["classes"]), details.get("answers", grader.answers)
        grader.fit, grader.probe = details.get("fit", "centre"), details.get("probe")
        require_same_grader(grader, details["grader"], stored.folder)
        self.means.totals |= under("history", stored.weights)
        for name, stage in self.stages.items():
            if state := under(name, stored.weights):  # a stream can stop before its first save
                stage.restore(state)
        return self


class Gues:
    """Adapts a grader to a stream of images, without labels.

    `grader` is a function from a batch to probabilities, logits or grades, or anything that `gues adapt` takes as its
    --model. The default recipe asks it three times about each image. Batches are uint8 RGB, N × H × W × 3. Scores are
    N × C, in the order of the grader's outputs, and add up to 1. `stream` is a model for `gues.save` and the verbs.
    """

    def __init__(self, grader: Grader, options: Options = DEFAULTS, calling: Calling = PLAIN) -> None:
        recipe = resolve(RECIPES, options, OPTIONAL_STAGES)
        self.stream = Stream(open_grader(grader, calling, options.device), recipe, options)

    def step(self, batch: Array) -> Array:
        """Learn from the batch, then answer it."""
        return self.stream.answer(batch, learn=True).scores

    def predict(self, batch: Array) -> Array:
        """Answer with what has been learned. An image's answer does not depend on the others in the batch."""
        return self.stream.answer(batch, learn=False).scores

    @property
    def verdict(self) -> str:
        """`adapted` if answers now differ from the grader's own, or else `unchanged`."""
        return self.stream.verdict
