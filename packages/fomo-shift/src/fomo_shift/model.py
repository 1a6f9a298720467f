"""A frozen encoder, a correction and a frozen head, and their model folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from da_core import AnyPath, InputError
from da_core.data import Array, Unlabelled
from da_core.data.chunks import chunks
from da_core.data.samples import Samples, holds_slides
from da_core.evaluation.classification import Predictions
from da_core.models.encoder import Encoder
from da_core.models.logistic import Logistic
from da_core.report import Report
from da_core.storage.model_folder import StoredModel, prefixed, under, unpacking

from fomo_shift.heads.user_head import UserHead, load_head, onnx_head
from fomo_shift.io.slides import Slides, features
from fomo_shift.maps import KINDS, Identity, Map, apply, kind_of
from fomo_shift.recipes import Recipe

METHOD = "fomo-shift"


@dataclass(frozen=True)
class Model:
    """`encoder` is None when the source was embeddings. `source_scores` are the head's on its own domain."""

    recipe: Recipe
    encoder: Encoder | None
    width: int
    columns: tuple[str, ...]
    slides: bool
    head: Callable[[Array], Array] | None = None
    classes: tuple[str, ...] = ()
    source_scores: Mapping[str, float] = field(default_factory=dict)
    correction: Map = field(default_factory=Identity)

    @property
    def attends(self) -> bool:
        return self.recipe.head.pooling == "attention"

    def features(self, data: Unlabelled[Samples], device: str) -> Array | Slides:
        if holds_slides(data) != self.slides:
            wanted = "a folder with one tile embedding file a slide" if self.slides else "images or one embedding file"
            raise InputError(f"{data.origin}: is not the kind of data that the source was. Give {wanted}.")
        return features(data, self.encoder, device, self.width, self.columns)

    def probabilities(self, x: Array | Slides) -> Array:
        """Tiles are corrected first, and pooled afterwards."""
        if self.head is None:
            raise InputError(
                "This model has no head, as its source had no labels. Use `transform`, or adapt with --head."
            )
        if not isinstance(x, Slides):
            return np.vstack([self.head(self.correction(np.asarray(x[part], np.float32))) for part in chunks(x)])
        moved = (apply(self.correction, tiles) for tiles in x)
        return np.vstack([self.head(tiles if self.attends else tiles.mean(0, keepdims=True)) for tiles in moved])

    def predict(self, data: Unlabelled[Samples], x: Array | Slides) -> Predictions:
        return Predictions.most_probable(data.ids, self.classes, self.probabilities(x))

    def save(self, out: Path, report: Report | None = None) -> None:
        head, arrays = _pack(self.head)
        details = {
            "classes": self.classes,
            "encoder": self.encoder and self.encoder.model_dump(),
            "width": self.width,
            "columns": self.columns,
            "slides": self.slides,
            "head": head,
            "holds_samples": head["kind"] == "onnx",  # the user's graph may, as nearest neighbours and SVMs do
            "correction": kind_of(self.correction),
            "source_scores": self.source_scores,
            "settings": self.recipe.model_dump(exclude={"encoder"}),
        }
        weights = prefixed("head", arrays) | prefixed("correction", vars(self.correction))
        StoredModel(METHOD, details, weights).save(out, report)

    @classmethod
    def load(cls, folder: AnyPath, function: str | None = None) -> "Model":
        """`function` is the head as `module:function`: a model folder never makes us import anything."""
        stored = StoredModel.load(folder, METHOD)
        with unpacking(folder):
            details = stored.details
            return cls(
                Recipe.model_validate(details["settings"]),
                details["encoder"] and Encoder.stored(details["encoder"], folder),
                details["width"],
                tuple(details["columns"]),
                details["slides"],
                _unpack(details["head"], under("head", stored.weights), function),
                tuple(details["classes"]),
                details["source_scores"],
                KINDS[details["correction"]](**under("correction", stored.weights)),
            )


def _pack(head: Any) -> tuple[dict[str, Any], Mapping[str, Array]]:
    match head:
        case None:
            return {"kind": "none"}, {}
        case Logistic():
            return {"kind": "logistic"}, vars(head)
        case UserHead(graph=None):
            return {
                "kind": "function",
                "name": head.name,
                "logits": head.logits,
                "classes": head.classes,
            }, head.behaviour
        case UserHead(graph=bytes(graph)):
            return {"kind": "onnx", "name": Path(head.name).name, "logits": head.logits}, {
                "graph": np.frombuffer(graph, np.uint8)
            }
    return {"kind": "attention"}, head.arrays()


def _unpack(
    head: Mapping[str, Any], arrays: Mapping[str, Array], function: str | None
) -> Callable[[Array], Array] | None:
    if function and head["kind"] != "function":
        raise InputError("--head is only for a model that was adapted with module:function. Leave it out.")
    if function and function != head["name"]:
        raise InputError(
            f"The model was adapted for the head {head['name']}, not {function}. Name that, or adapt again."
        )
    match head["kind"]:
        case "logistic":
            return Logistic(**arrays)
        case "attention":
            from fomo_shift.heads.attention import Attention

            return Attention.from_arrays(arrays)
        case "onnx":
            return replace(onnx_head(head["name"], arrays["graph"].tobytes()), logits=head["logits"])
        case "function" if function:
            own = replace(load_head(function), logits=head["logits"])
            if arrays:  # format 1 kept no answers
                own.require_behaviour(arrays, head["classes"])
            return own
        case "function":
            return partial(_refuse, head["name"])
    return None


def _refuse(name: str, _: Array) -> Array:
    raise InputError(f"This model's head is the function {name}, which is imported only if you name it: add --head.")
