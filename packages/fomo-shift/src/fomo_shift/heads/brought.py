"""A model of rows or of slides that `--model` names. It becomes a head that can be stored without code."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.console import notes
from da_core.data import Array
from da_core.errors import reading
from da_core.models.logistic import Logistic
from da_core.models.user_models import answer_among, require_onnx

from fomo_shift.heads.user_head import UserHead, head_of, onnx_head

TOLERANCE, EXPORTERS = 1e-4, ("ndonnx", "onnxruntime", "onnxscript")


def is_module(given: object) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].nn.Module)


def brought_head(given: Any, name: str, rows: Array, columns: Sequence[str], bag: bool) -> UserHead:
    """`rows` are some of the source's or, for a head that takes a `bag`, one slide's tiles."""
    if isinstance(given, Path):
        return _bag_graph(given, rows.shape[1]) if bag else onnx_head(name, given)
    if is_module(given):
        return _module_head(given, name, rows, bag)
    if not (callable(given) or hasattr(given, "predict_proba")):
        raise InputError(f"{name}: is neither a function nor a classifier with predict_proba. Give one of those.")
    return replace(head_of(given, name, columns), bag=bag)


def _module_head(module: Any, name: str, rows: Array, bag: bool) -> UserHead:
    require_onnx(name, "fomo-shift", EXPORTERS)
    import torch
    from da_core.export.tracing import graph_of, through_torch

    module = copy.deepcopy(module).float().cpu().eval().requires_grad_(False)

    def answer(x: torch.Tensor) -> torch.Tensor:
        out = module(x)
        out = out[answer_among(list(out), name)] if isinstance(out, Mapping) else out
        return out[0] if isinstance(out, tuple | list) else out

    # Some take tiles × columns, and some a batch of one such bag. The right way heeds neither order nor count.
    ways: list[Callable[[torch.Tensor], torch.Tensor]] = [answer, lambda x: answer(x[None])] if bag else [answer]
    x, failure = torch.tensor(rows[np.arange(7) % len(rows)]), "its answer depends on the number or order of the tiles"
    for way in ways:
        try:
            first, again = way(x), way(torch.cat([x, x[:1]]))
        except Exception as error:  # the user's own code may raise anything
            failure = str(error)
            continue
        if not bag or first.shape == again.shape:
            graph = graph_of(lambda rows, way=way: through_torch(way, rows, x.shape[1:]), x.shape[1:])  # type: ignore[misc]
            return replace(onnx_head(name, graph), bag=bag)
    raise InputError(f"{name}: failed on float32 rows of shape {tuple(x.shape)}: {failure}")


def _bag_graph(file: Path, width: int) -> UserHead:
    require_onnx(file.name, "fomo-shift", EXPORTERS)
    import onnx
    from da_core.export.tracing import graph_of, through_onnx

    model = onnx.load_from_string(onnx_head(file.name, file).graph or b"")
    if len(axes := model.graph.input[0].type.tensor_type.shape.dim) not in (2, 3) or axes[-2].dim_value > 0:
        raise InputError(f"{file}: must take any number of tiles × columns. Export it with that axis dynamic.")
    with reading(file, f"a model of tiles with {width} columns"):
        graph = graph_of(lambda x: through_onnx(model, x if len(axes) == 2 else x[None, ...]), (width,))
    return replace(onnx_head(file.name, graph), bag=True)


def storable(pipeline: Any, head: UserHead, rows: Array, columns: Sequence[str]) -> Logistic | UserHead:
    """skops stores scikit-learn's own parts as data. A pipeline with any others stays a function."""
    if linear := _as_logistic(head, rows):
        return linear
    from skops import io

    with suppress(Exception):  # its exceptions share no base class
        if not io.get_untrusted_types(data=(data := io.dumps(pipeline))):
            return replace(head, pipeline=data, columns=tuple(columns))
    notes.warning("%s: cannot be stored without code. To predict, name it again with --head.", head.name)
    return head


def _as_logistic(head: UserHead, rows: Array) -> Logistic | None:
    """The same head as plain arrays, which can be exported, if its logits are linear. One step a column shows them."""
    centre, steps = rows.mean(0), np.where(rows.std(0) > 0, rows.std(0), 1)
    # A new site's rows lie outside the source's range, where a pipeline may clip them.
    tried = np.vstack([rows, np.random.default_rng(0).normal(centre, 4 * steps, rows.shape)], dtype=np.float32)
    with suppress(InputError):  # it takes only certain values, such as categories
        logs = np.log(np.maximum(head(np.vstack([centre, centre + np.diag(steps)])), 1e-37))
        linear = Logistic(centre, ((logs[1:] - logs[0]) / steps[:, None]).astype("f4"), logs[0].astype("f4"))
        if np.allclose(linear(tried), head(tried), atol=TOLERANCE):
            return linear
    return None
