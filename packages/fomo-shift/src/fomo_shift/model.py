"""The predictor: a frozen encoder, a correction and a frozen head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from da_core import InputError, Predictions, Predictor
from da_core.data import Array, Unlabelled
from da_core.data.chunks import chunks
from da_core.data.samples import Samples, holds_slides
from da_core.models.encoder import Encoder
from da_core.models.logistic import Logistic
from da_core.storage.model_folder import State, StoredModel, prefixed, under

from fomo_shift.heads.user_head import UserHead
from fomo_shift.io.slides import Slides, features, lone_slide, pooled
from fomo_shift.maps import KINDS, Identity, Map, apply, kind_of
from fomo_shift.recipes import Recipe

_PLAIN = ("classes", "width", "columns", "slides", "source_scores")


@dataclass(frozen=True)
class Model(Predictor):
    """`encoder` is None when the source was embeddings. `source_scores` are the head's on its own domain."""

    recipe: Recipe
    encoder: Encoder | None
    width: int
    columns: Sequence[str]
    slides: bool
    head: Callable[[Array], Array] | None = None
    classes: Sequence[str] = ()
    source_scores: Mapping[str, float] = field(default_factory=dict)
    correction: Map = field(default_factory=Identity)

    @property
    def attends(self) -> bool:
        return self.recipe.head.pooling == "attention"

    def predict(self, data: Unlabelled[Samples], device: str = "auto") -> Predictions:
        data = lone_slide(data) if self.slides else data
        return self.classify(data.ids, self.features(data, device))

    def embed(self, data: Unlabelled[Samples], device: str = "auto") -> Array:
        return pooled(self.features(lone_slide(data) if self.slides else data, device))

    def features(self, data: Unlabelled[Samples], device: str) -> Array | Slides:
        if holds_slides(data) != self.slides:
            wanted = "a folder with one tile embedding file a slide" if self.slides else "images or one embedding file"
            raise InputError(f"{data.origin}: is not the kind of data that the source was. Give {wanted}.")
        return features(data, self.encoder, device, self.width, self.columns)

    def classify(self, ids: Sequence[str], x: Array | Slides) -> Predictions:
        """Tiles are corrected first, and pooled afterwards."""
        if self.head is None:
            raise InputError(
                "This model's source had no labels, so it has no head. Use `transform`, or adapt with --head."
            )
        if isinstance(x, Slides):
            moved = (apply(self.correction, tiles) for tiles in x)
            parts = (tiles if self.attends else tiles.mean(0, keepdims=True) for tiles in moved)
        else:
            parts = (self.correction(np.asarray(x[part], np.float32)) for part in chunks(x))
        return Predictions.most_probable(ids, self.classes, np.vstack([self.head(part) for part in parts]))

    def state(self) -> State:
        head, arrays = _head_state(self.head)
        details = {name: getattr(self, name) for name in _PLAIN} | {
            "encoder": self.encoder and self.encoder.model_dump(),
            "head": head,
            "holds_samples": head["kind"] == "onnx",  # the user's graph may, as nearest neighbours and SVMs do
            "correction": kind_of(self.correction),
            "settings": self.recipe.model_dump(exclude={"encoder"}),
        }
        return details, prefixed("head", arrays) | prefixed("correction", vars(self.correction))

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        details = stored.details
        return cls(
            recipe=Recipe.model_validate(details["settings"]),
            encoder=details["encoder"] and Encoder.stored(details["encoder"], stored.folder),
            head=_restored_head(details["head"], under("head", stored.weights)),
            correction=KINDS[details["correction"]](**under("correction", stored.weights)),
            **{name: details[name] for name in _PLAIN},
        )


def _head_state(head: Any) -> State:
    if isinstance(head, Logistic):
        return {"kind": "logistic"}, vars(head)
    if isinstance(head, UserHead):
        return head.state()
    return ({"kind": "attention"}, head.arrays) if head else ({"kind": "none"}, {})


def _restored_head(details: Mapping[str, Any], arrays: Mapping[str, Array]) -> Callable[[Array], Array] | None:
    match details["kind"]:
        case "logistic":
            return Logistic(**arrays)
        case "onnx" | "function":
            return UserHead.restore(details, arrays)
        case "attention":
            from fomo_shift.heads.attention import Attention

            return Attention(arrays)
    return None
