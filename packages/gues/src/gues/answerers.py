"""The last stage of a stream, which turns images into scores."""

from collections.abc import Mapping

from da_core.data import Array

from gues.black_box import BlackBox


class Answerer:
    """Asks the grader once, and passes its answer on. Other answerers learn, and keep what they learn in `state`."""

    def __init__(self, grader: BlackBox) -> None:
        self.grader = grader
        self.measured: dict[str, float] = {}

    def __call__(self, images: Array, learn: bool) -> tuple[Array, Array | None]:
        """Our scores and, where they were set against them, the grader's own: N × C."""
        return self.grader(images), None

    def state(self) -> dict[str, Array]:
        return {}

    def restore(self, state: Mapping[str, Array]) -> None:
        """There is nothing to restore."""
