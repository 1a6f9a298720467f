"""A stream as an ONNX file. A grader that gues has trained or tuned goes inside; any other stays the user's to call."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ndonnx as xp
import numpy as np
import onnxruntime
from da_core import InputError, Predictions, Predictor
from da_core.console import notes
from da_core.data import Array, Unlabelled
from da_core.data.samples import read_unlabelled
from da_core.export import Graph, Traced, resizing, tracing
from da_core.export.classifier import MADE_UP, MOST_CHECKED, MOST_DIFFERING, TOLERANCE, export_classifier
from da_core.models.array_api import softmax

from gues.stream import Stream
from gues.synthetic import Camera, write_fundi

BEFORE = "The file takes `images`, and gives the edited ones that you send to the grader."
AFTER = "The file takes `images`, and as `answers` the grader's probabilities: as is, mirrored, and upside down."


def export_stream(stream: Stream, out: Path, check: Unlabelled[list[Path]] | None) -> None:
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out.name}: the output is an ONNX file. End its name in .onnx.")
    if stream.grader.record["kind"] == "trained" or stream.recipe.tuning:
        return export_classifier(_Whole(stream), out, check)
    if stream.verdict == "unchanged":
        raise InputError("This model answers as your grader does, so there is nothing to export. Use the grader.")
    with tempfile.TemporaryDirectory() as scratch:
        data: Any = check or read_unlabelled(write_fundi(Path(scratch), MADE_UP, Camera()) / "images")
        rows = np.random.default_rng(0).permutation(len(data))[:MOST_CHECKED]
        return _export_companion(stream, out, data.take(rows), f"images of {check.origin}" if check else "drawings")


@dataclass(frozen=True)
class _Whole(Predictor):
    """A stream for da-core's `export`. The file keeps what was fitted, and no single image's answers."""

    stream: Stream

    def predict(self, data: Unlabelled[Any], device: str = "auto") -> Predictions:
        return self.stream.predict(data, device)

    def graph(self) -> Graph:
        stream, grader, images = self.stream, self.stream.grader, tracing.images()
        size = grader.calling.size or stream.recipe.size
        assert size  # a trained grader has one, and so has every recipe that tunes
        assert grader.network
        network = stream.adapter.tuned if stream.recipe.tuning else grader.network()
        pixels = resizing.squared(images, size, grader.fit)
        pixels = _edited(stream, pixels, size) if stream.editor else pixels

        def asked(batch: Traced) -> Traced:
            logits: Traced = xp.astype(tracing.through_torch(network, batch, (size, size, 3)), xp.float64)
            return softmax(logits)

        if not (stream.regrader and stream.regrader.active):
            return Graph(images, None, asked(pixels), grader.classes)
        views = xp.stack([pixels, xp.flip(pixels, axis=2), xp.flip(pixels, axis=1)], axis=1)
        answers = xp.reshape(asked(xp.reshape(views, (-1, size, size, 3))), (-1, 3, len(grader.classes)))
        return Graph(images, None, _regraded(stream, pixels, answers), grader.classes)


def _export_companion(stream: Stream, out: Path, data: Unlabelled[list[Path]], what: str) -> None:
    """A file that goes after the user's grader or, with the paper's generator, before it."""
    grader, size = stream.grader, stream.grader.calling.size or stream.recipe.size
    if stream.editor:
        assert size
        inputs = {"images": xp.argument(shape=("N", size, size, 3), dtype=xp.uint8)}
        outputs = {"edited": xp.astype(_edited(stream, inputs["images"], size), xp.uint8)}
    else:
        answers = xp.argument(shape=("N", 3, len(grader.classes)), dtype=xp.float32)
        inputs = {"images": tracing.images(), "answers": answers}
        outputs = {"scores": xp.astype(_regraded(stream, inputs["images"], xp.astype(answers, xp.float64)), xp.float32)}
    tracing.write_onnx(out, inputs, outputs, {"classes": list(grader.classes), "size": size})

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])
    batches = [
        (_used(session, grader, pixels), stream.answer(pixels, learn=False).scores)
        for _, pixels in stream.batches(zip(data.ids, data.items, strict=True))
    ]
    found, said = map(np.concatenate, zip(*batches, strict=True))
    if (differing := np.sum(~(np.abs(found**0.5 - said**0.5).max(1) <= TOLERANCE))) > MOST_DIFFERING * len(said):
        raise InputError(
            f"The ONNX file answers unlike `predict` for {differing} of {len(said)} {what}, so it was not kept. "
            "Use the model with `predict`."
        )
    same = np.sum(found.argmax(1) == said.argmax(1))
    notes.info("With your grader, the file gives the grade of `predict` for %d of %d %s.", same, len(said), what)
    notes.info(BEFORE if stream.editor else AFTER)


def _used(session: Any, grader: Callable[[Array], Array], images: Array) -> Array:
    """The scores that a user gets from the file and their grader."""
    if len(session.get_inputs()) == 1:
        return grader(session.run(None, {"images": images})[0])
    answers = np.stack([grader(view) for view in (images, images[:, :, ::-1], images[:, ::-1])], axis=1)
    return session.run(None, {"images": images, "answers": answers.astype(np.float32)})[0]


def _regraded(stream: Stream, pixels: Traced, answers: Traced) -> Traced:
    regrader = stream.regrader
    assert regrader
    return regrader.regraded(regrader.logs(answers), regrader.spots(pixels))


def _edited(stream: Stream, pixels: Traced, size: int) -> Traced:
    return tracing.through_torch(stream.editor.edited, pixels, (size, size, 3))
