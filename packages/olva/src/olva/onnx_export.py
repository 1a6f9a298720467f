"""The network as an ONNX file, with what it takes to prepare a scan for it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import ndonnx
import torch
from da_core import InputError
from da_core.console import notes
from da_core.export import tracing
from da_core.models.user_models import OnnxModel
from torch import Tensor

from olva.model import Model
from olva.preprocessing.intensities import CT_WINDOW, EXTREMES
from olva.preprocessing.slices import Stack

TOLERANCE = 1e-3


def export(model: Model, out: Path, stacks: Iterable[Stack]) -> None:
    """`stacks` are those on which the file must give the probabilities that `predict` starts from."""
    shape, grid = (3 * model.grid.channels, model.grid.size, model.grid.size), model.grid
    x = ndonnx.argument(shape=("N", *shape), dtype=ndonnx.float32)
    metadata = {
        "structures": model.structures,
        "values": [0, *(values[0] for values in model.structures.values())],
        **grid.model_dump(),
        "ct_window": CT_WINDOW,
        "percentiles": EXTREMES,
        "solid": model.solid,
    }
    traced = tracing.through_torch(_Answer(model).cpu().eval(), x, shape)
    tracing.write_onnx(out, {"slices": x}, {"probabilities": traced}, metadata)
    graph, unpruned, worst, count = OnnxModel(out, out.name), replace(model, solid=[]), 0.0, 0
    for stack in stacks:
        for rows in torch.arange(len(stack.image)).split(8):
            ours = unpruned.predict_slices(stack, rows, views=model.recipe.views).probabilities
            worst = max(
                worst, float((torch.tensor(graph(stack.triples(rows).numpy())) - ours).abs().nan_to_num(1).max())
            )
            count += len(rows)
    if worst > TOLERANCE:
        raise InputError(f"The ONNX file's probabilities differ from predict's by {worst:.2g}. Use `predict`.")
    notes.info("On %d slices, the file's probabilities are within %.1g of predict's.", count, worst)


class _Answer(torch.nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.model = model.network, model

    def forward(self, x: Tensor) -> Tensor:
        return self.model.answer(x, self.model.recipe.views)[0]
