"""A classifier as one ONNX file, which must answer as `predict` does."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import ndonnx as ndx
import numpy as np
from PIL import Image

from da_core.console import notes
from da_core.data import Array, Unlabelled
from da_core.data.embeddings import read_embeddings
from da_core.data.images import open_image
from da_core.data.samples import Samples, holds_slides, images_of, in_column_order
from da_core.errors import InputError
from da_core.evaluation.classification import Predictions
from da_core.export import Graph
from da_core.export.tracing import write_onnx
from da_core.models.devices import full_precision
from da_core.models.predictor import Predictor
from da_core.models.user_models import OnnxModel

MADE_UP, MOST_CHECKED = 20, 200
# A sample on a threshold or between two neighbours may tip either way, so a few may differ.
TOLERANCE, MOST_DIFFERING = 0.02, 0.05


def export_classifier(model: Predictor, out: Path, check: Unlabelled[Samples] | None) -> None:
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out.name}: the output is an ONNX file. End its name in .onnx.")
    graph, holds_samples = model.graph(), bool(model.state()[0].get("holds_samples"))
    name = "images" if graph.input.ndim == 4 else "tiles" if graph.bag else "rows"
    outputs = {
        key: ndx.astype(ndx.reshape(values, (-1, len(graph.classes))), ndx.float32)
        for key, values in {"probabilities": graph.probabilities, "scores": graph.scores}.items()
        if values is not None
    }
    metadata = {"classes": list(graph.classes), "columns": list(graph.columns), "holds_samples": holds_samples}
    write_onnx(out, {name: graph.input}, outputs, metadata)

    what, random = f"samples of {check.origin}" if check else "made-up samples", np.random.default_rng(0)
    if check and len(check) > MOST_CHECKED and holds_slides(check) == graph.bag:  # else all are one slide's tiles
        check = check.take(np.sort(random.choice(len(check), MOST_CHECKED, replace=False)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = _images(check, folder, random) if name == "images" else check or _rows(model, graph, folder, random)
        with full_precision():
            _require_agreement(out, model.predict(data, "cpu"), _batches(graph, data), what)
    if holds_samples:
        notes.warning("%s: embeddings of single samples can be read back from it. Guard it as the data.", out.name)


def _require_agreement(file: Path, said: Predictions, batches: Iterable[Array], what: str) -> None:
    onnx = OnnxModel(file, file.name)
    answers = [onnx.session.run(None, {onnx.input: batch}) for batch in batches]
    found = [np.vstack(parts) for parts in zip(*answers, strict=True)]
    # Square roots, so that a confident model's small probabilities count too.
    gaps = np.abs(np.sqrt(found[0]) - np.sqrt(said.probabilities)).max(1)
    if len(found) > 1:
        gaps = np.maximum(gaps, np.abs(found[1] - said.scores).max(1))
    if (differing := int(np.sum(~(gaps <= TOLERANCE)))) > MOST_DIFFERING * len(gaps):
        raise InputError(
            f"The ONNX file answers unlike `predict` for {differing} of {len(gaps)} {what}, so it was not kept. "
            "Use the model with `predict`."
        )
    same = np.sum(found[0].argmax(1) == said.positions)
    notes.info("The ONNX file gives the class that `predict` gives for %d of %d %s.", same, len(gaps), what)


def _batches(graph: Graph, data: Unlabelled[Samples]) -> Iterable[Array]:
    if graph.input.ndim == 4:
        return (np.asarray(open_image(file))[None] for file in data.items)
    if holds_slides(data):
        return (np.asarray(read_embeddings(file).items, np.float32) for file in data.items)
    return [np.asarray(in_column_order(np.asarray(data.items), data.columns, graph.columns, data.origin), np.float32)]


def _images(check: Unlabelled[Samples] | None, folder: Path, random: np.random.Generator) -> Unlabelled[Samples]:
    """As PNG files, since `predict` would decode a large JPEG at a fraction of the size that the graph is given."""

    def made_up() -> Image.Image:
        blobs = random.normal(random.uniform(60, 200, 3), 50, (*random.integers(2, 30, 2), 3))
        return Image.fromarray(blobs.clip(0, 255).astype(np.uint8)).resize(random.integers(40, 400, 2).tolist())

    files: list[Path] = []
    for image in map(open_image, images_of(check)) if check else (made_up() for _ in range(MADE_UP)):
        files.append(folder / f"{len(files)}.png")
        image.save(files[-1], compress_level=1)
    return Unlabelled(folder, [file.name for file in files], files)


def _rows(model: Predictor, graph: Graph, folder: Path, random: np.random.Generator) -> Unlabelled[Samples]:
    """Drawn from the last domain that the model met, if it remembers one and embeds rows as they are."""
    width, ids = graph.input.shape[1], [str(row) for row in range(MADE_UP)]
    known = [domain for domain in model.history.domains if len(domain.centre) == width]
    rows = (known[-1].sample(MADE_UP, random) if known else random.normal(size=(MADE_UP, width))).astype(np.float32)
    if not graph.bag:
        return Unlabelled(folder, ids, rows)
    for name, row in zip(ids, rows, strict=True):
        np.save(folder / name, random.normal(row, rows.std(0), (random.integers(2, 50), width)).astype(np.float32))
    return Unlabelled(folder, ids, [folder / f"{name}.npy" for name in ids])
