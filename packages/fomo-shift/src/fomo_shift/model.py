"""The predictor: a frozen encoder, a correction and a frozen head."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from da_core import InputError, Predictions, Predictor
from da_core.data import Array, Unlabelled
from da_core.data.chunks import chunks
from da_core.data.samples import Samples, holds_slides
from da_core.export import Graph
from da_core.models.array_api import by_chunks, namespace
from da_core.models.devices import full_precision, uses_bfloat16
from da_core.models.encoder import Encoder
from da_core.models.logistic import Logistic
from da_core.storage.model_folder import State, StoredModel, prefixed, under

from fomo_shift.heads.user_head import UserHead
from fomo_shift.io.slides import Slides, features, lone_slide, pooled
from fomo_shift.maps import KINDS, Identity, Map, kind_of
from fomo_shift.recipes import Recipe

if TYPE_CHECKING:
    from fomo_shift.network.encoder import Network

_PLAIN = ("classes", "width", "columns", "slides", "source_scores")
CLOSE_CALL = 0.05


@dataclass(frozen=True)
class Model(Predictor):
    """`encoder` is None when the source was embeddings. `source_scores` are the head's on its own domain."""

    recipe: Recipe
    encoder: "Encoder | Network | None"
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

    @property
    def network(self) -> "Network | None":
        """The user's own, if that is what embeds."""
        return None if isinstance(self.encoder, Encoder) else self.encoder

    @property
    def retuned(self) -> bool:
        return bool(self.network and self.network.changed)

    @property
    def serves_source(self) -> bool:
        return not self.retuned

    def predict(self, data: Unlabelled[Samples], device: str = "auto") -> Predictions:
        data = lone_slide(data) if self.slides else data
        said = self.classify(data.ids, self.features(data, device))
        if not (self.encoder and self.encoder.mixed_precision and uses_bfloat16(device)):
            return said
        # Rounding could tip a close call, so those are computed again exactly.
        if len(close := np.flatnonzero(np.ptp(np.sort(said.scores)[:, -2:], axis=1) < CLOSE_CALL)):
            with full_precision():
                said.scores[close] = self.classify([], self.features(data.take(close), device)).scores
        return Predictions.most_probable(data.ids, self.classes, said.scores)

    def embed(self, data: Unlabelled[Samples], device: str = "auto") -> Array:
        return pooled(self.features(lone_slide(data) if self.slides else data, device))

    def features(self, data: Unlabelled[Samples], device: str) -> Array | Slides:
        if holds_slides(data) != self.slides:
            wanted = "a folder with one tile embedding file a slide" if self.slides else "images or one embedding file"
            raise InputError(f"{data.origin}: is not the kind of data that the source was. Give {wanted}.")
        return features(data, self.encoder, device, self.width, self.columns)

    def classify(self, ids: Sequence[str], x: Array | Slides) -> Predictions:
        parts = x if isinstance(x, Slides) else (x[part] for part in chunks(x))
        found = [self.probabilities(part, bag=isinstance(x, Slides)) for part in parts]
        return Predictions.most_probable(ids, self.classes, np.vstack(found))

    def probabilities(self, x: Array, bag: bool) -> Array:
        """For rows, or for a `bag` of one slide's tiles, which are corrected first and pooled afterwards."""
        if self.head is None:
            raise InputError(
                "This model's source had no labels, so it has no head. Use `transform`, or adapt with --head."
            )
        moved, xp = by_chunks(self.correction, x), namespace(x)
        if bag and not self.attends:
            moved = xp.mean(moved, axis=0, keepdims=True)
        return self.head(xp.reshape(moved, (-1, self.width)))  # a trace has lost count of the columns

    def graph(self) -> Graph:
        from da_core.export import tracing

        given = tracing.images() if self.encoder else tracing.rows(self.width)
        x = self.encoder.traced(given) if self.encoder else given
        embeddings = namespace(x).mean(x, axis=0, keepdims=True) if self.slides else x
        probabilities = self.probabilities(x, self.slides)
        return Graph(given, embeddings, probabilities, self.classes, bag=self.slides, columns=self.columns)

    def state(self) -> State:
        (head, arrays), (encoder, network) = _head_state(self.head), _encoder_state(self.encoder)
        details = {name: getattr(self, name) for name in _PLAIN} | {
            **encoder,
            "head": head,
            "holds_samples": head["kind"] in ("onnx", "pipeline"),  # as nearest neighbours and SVMs do
            "correction": kind_of(self.correction),
            "settings": self.recipe.model_dump(exclude={"encoder"}),
        }
        return details, prefixed("network", network) | prefixed("head", arrays) | prefixed(
            "correction", vars(self.correction)
        )

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        details = stored.details
        return cls(
            recipe=Recipe.model_validate(details["settings"]),
            encoder=_restored_encoder(stored),
            head=_restored_head(details["head"], under("head", stored.weights)),
            correction=KINDS[details["correction"]](**under("correction", stored.weights)),
            **{name: details[name] for name in _PLAIN},
        )


def _encoder_state(encoder: "Encoder | Network | None") -> State:
    if encoder is None or isinstance(encoder, Encoder):
        return {"encoder": encoder and encoder.model_dump()}, {}
    details, arrays = encoder.state()
    return {"encoder": None, "network": details}, arrays


def _restored_encoder(stored: StoredModel) -> "Encoder | Network | None":
    if "network" not in stored.details:
        return stored.details["encoder"] and Encoder.stored(stored.details["encoder"], stored.folder)
    from fomo_shift.network.encoder import Network

    return Network.restore(stored.details["network"], under("network", stored.weights), stored.folder)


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
        case "onnx" | "function" | "pipeline":
            return UserHead.restore(details, arrays)
        case "attention":
            from fomo_shift.heads.attention import Attention

            return Attention(arrays)
    return None
