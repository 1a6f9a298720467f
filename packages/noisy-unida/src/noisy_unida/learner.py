"""The two-headed network as a part of a model: trained, run and stored."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from da_core import Options
from da_core.console import progress
from da_core.data import Array
from da_core.data.samples import Samples
from da_core.export import Traced
from da_core.models.array_api import call_torch
from da_core.models.devices import full_precision, pick_device
from da_core.models.encoder import Encoder
from da_core.report import Curves
from da_core.training import Trainer
from da_core.training.loading import on_device

from noisy_unida.default.pca import projection
from noisy_unida.paper.algorithm import Updates, boundary, optimise
from noisy_unida.paper.batches import batches, side_before_crop
from noisy_unida.paper.losses import cross_divergence
from noisy_unida.paper.networks import PixelFeatures, RowFeatures, TwoHeads
from noisy_unida.recipes import Divergence


@dataclass(frozen=True)
class Learner:
    """`encoder` is the one inside the network, if it takes pixels. If not `adapted`, it rejects by confidence."""

    network: TwoHeads
    settings: Divergence
    encoder: Encoder | None
    adapted: bool

    def features(self, samples: Samples, device_name: str) -> Array:
        device = pick_device(device_name)
        size, batch = (self.encoder.size, 8 if device.type == "cpu" else 128) if self.encoder else (0, 4096)
        self.network.to(device).eval()
        parts = np.split(np.arange(len(samples)), range(batch, len(samples), batch))
        load = batches(samples, parts.__getitem__, len(parts), size)
        with torch.no_grad(), full_precision():
            numbers = progress(range(len(parts)), "Features")
            found = [self.network.features(on_device(load(index), device)).cpu() for index in numbers]
        self.network.cpu()
        return torch.cat(found).numpy()

    def traced_features(self, x: Traced) -> Traced:
        """`features`, of images or embeddings, for `export`."""
        from da_core.export.resizing import resized

        if not self.encoder:
            return call_torch(self.network.features.eval(), x, self.network.get_buffer("features.centre").shape)
        size, side = self.encoder.size, side_before_crop(self.encoder.size)
        middle = slice((side - size) // 2, (side + size) // 2)
        pixels = resized(x, (side, side), "bilinear")[:, middle, middle, :]
        return call_torch(self.network.features.eval(), pixels, (size, size, 3))

    def judge(self, features: Array) -> tuple[Array, Array]:
        """The first head's probabilities, and how far each sample lies past the threshold of "unknown"."""
        return call_torch(self._judged, features, [self.network.features.width])

    def _judged(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        probabilities = (log_p := self.network.heads(features))[0].exp()
        if not self.adapted:
            return probabilities, self.settings.confidence - probabilities.amax(1)
        return probabilities, cross_divergence(log_p) - self.threshold

    @property
    def threshold(self) -> float:
        return boundary(self.settings, self.network.heads.weight.shape[1])[0]

    @classmethod
    def restore(
        cls, arrays: Mapping[str, Array], settings: Divergence, encoder: Encoder | None, adapted: bool
    ) -> "Learner":
        state = {name: torch.from_numpy(array) for name, array in arrays.items()}
        features = (
            PixelFeatures(encoder, pretrained=False)
            if encoder
            else RowFeatures(state["features.centre"], state["features.basis"], settings.hidden)
        )
        network = TwoHeads(features, state["heads.weight"].shape[1])
        network.load_state_dict(state)
        return cls(network, settings, encoder, adapted)


def learn(
    source: Samples,
    labels: Array,
    classes: int,
    target: Samples | None,
    noise_rate: float,
    settings: Divergence,
    encoder: Encoder | None,
    options: Options,
) -> tuple[Learner, Curves]:
    """The samples are image files if there is an `encoder` to fine-tune, and otherwise embeddings."""
    trainer = Trainer.start(options, source, labels, target, noise_rate, settings, encoder)
    features: PixelFeatures | RowFeatures
    if encoder:
        features = PixelFeatures(encoder, pretrained=True)
    else:
        centre, basis = projection(np.asarray(source), None if target is None else np.asarray(target))
        features = RowFeatures(torch.from_numpy(centre), torch.from_numpy(basis), settings.hidden)
    network = TwoHeads(features, classes).to(trainer.device)
    optimise(Updates(network, settings, noise_rate), source, labels, target, encoder.size if encoder else 0, trainer)
    return Learner(network.cpu(), settings, encoder, target is not None), trainer.curves
