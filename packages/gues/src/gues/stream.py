"""The stream: an optional editor of images, then an answerer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from da_core import DEFAULTS, InputError, Options
from da_core.data import Array
from da_core.report import Verdict
from da_core.storage.model_folder import prefixed, under

from gues.answerers import Answerer
from gues.black_box import BlackBox
from gues.calling import PLAIN, Calling
from gues.graders import Grader, open_grader
from gues.history import History
from gues.recipes import Recipe, chosen_recipe
from gues.regrading import Regrader

if TYPE_CHECKING:
    from gues.generator import FixedMap


@dataclass(frozen=True)
class Answer:
    """`edited` is what the grader saw. `own` holds its probabilities for the untouched images, where we asked."""

    edited: Array
    scores: Array
    own: Array | None


class Stream:
    """Images are uint8 RGB, N × H × W × 3. Scores are N × C, in the order of the grader's outputs, and add up to 1."""

    def __init__(self, grader: BlackBox, recipe: Recipe, seed: int = 0, device: str = "auto") -> None:
        self.grader, self.recipe, self.history = grader, recipe, History()
        self.probe: Mapping[str, Any] | None = None
        self.editor: FixedMap | None = None
        self.answerer = Regrader(grader, recipe.regrading) if recipe.regrading else Answerer(grader)
        if settings := recipe.generator:
            from gues import generator

            fixed = settings.mode == "fixed"
            self.editor = (
                generator.FixedMap(settings, device) if fixed else generator.LearnedMap(settings, device, seed)
            )
        if recipe.tuning:
            from gues.tuning import Tuner

            self.answerer = Tuner(grader, recipe.tuning)

    def step(self, batch: Array) -> Array:
        """Learn from the batch, then answer it."""
        return self.answer(batch, learn=True).scores

    def predict(self, batch: Array) -> Array:
        """Answer with what has been learned. An image's answer does not depend on the others in the batch."""
        return self.answer(batch, learn=False).scores

    @property
    def verdict(self) -> Verdict:
        """Whether answers now differ from the grader's own. Only the default recipe ever falls back."""
        return "unchanged" if isinstance(self.answerer, Regrader) and not self.answerer.pooling else "adapted"

    def answer(self, batch: Array, learn: bool) -> Answer:
        if not isinstance(batch, np.ndarray) and len({np.shape(image) for image in batch}) > 1:
            raise InputError("The images of a batch must have one size. Resize them, or give them one at a time.")
        images = np.asarray(batch)
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3:
            raise InputError(f"A batch must be uint8 of shape N × H × W × 3, not {images.dtype} {images.shape}.")
        if not len(images):
            return Answer(images, np.empty((0, len(self.grader.classes))), None)
        edited = self.editor(images, learn) if self.editor else images
        answer = Answer(edited, *self.answerer(edited, learn))
        if learn:
            self.history.add(len(images), self._measure(answer))
        return answer

    def state(self) -> dict[str, Array]:
        editor = prefixed("editor", self.editor.state() if self.editor else {})
        return editor | prefixed("answerer", self.answerer.state()) | prefixed("history", self.history.totals)

    def restore(self, state: Mapping[str, Array]) -> None:
        if self.editor:
            self.editor.restore(under("editor", state))
        self.answerer.restore(under("answerer", state))
        self.history = History(under("history", state))

    def _measure(self, answer: Answer) -> dict[str, float]:
        grades, said = self.grader.grades, answer.scores.argmax(1)
        means = {"adapted": float(self.verdict == "adapted"), "grade": grades[said].mean()}
        if answer.own is not None:
            own = answer.own.argmax(1)
            means |= {"own_grade": grades[own].mean(), "changed": np.mean(own != said)}
        return means | self.answerer.measured | (self.editor.measured if self.editor else {})


class Gues(Stream):
    """Adapts a grader to a stream of images, without labels.

    `grader` is a function from a batch to probabilities, logits or grades, or anything that `gues adapt` takes as its
    --model. The default recipe asks it three times about each image.
    """

    def __init__(self, grader: Grader, options: Options = DEFAULTS, calling: Calling = PLAIN) -> None:
        recipe = chosen_recipe(options)
        super().__init__(open_grader(grader, calling, options.device), recipe, options.seed, options.device)
