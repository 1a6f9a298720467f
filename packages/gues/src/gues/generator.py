"""The paper's algorithm: a VAE learns online to move each image toward its saliency map. It never sees the grader."""

from collections.abc import Mapping

import numpy as np
import torch
from da_core.data import Array
from da_core.models.devices import autocast, pick_device
from torch import Tensor

from gues import losses
from gues.calling import IMAGENET_MEAN, IMAGENET_STD
from gues.descent import Descent
from gues.networks import Vae
from gues.recipes import Generator
from gues.saliency import resized, saliency_target


class FixedMap:
    """The control that an untrained generator comes close to: δ = 0.5, so the reference blend is 0.8x + 0.1."""

    def __init__(self, settings: Generator, device: str) -> None:
        self.settings, self.device = settings, pick_device(device)
        self.measured: dict[str, float] = {}
        self.shares = (0.8, 0.2) if settings.blend == "reference" else (1.0, 1.0)
        self.mean, self.std = (
            torch.tensor(v, device=self.device)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD)
        )

    def __call__(self, images: Array, learn: bool) -> Array:
        """uint8, N × H × W × 3, both ways: a black box takes nothing else."""
        pixels = torch.tensor(images, device=self.device)
        x = self._normalised(pixels.permute(0, 3, 1, 2) / 255)
        edited = self._blend(x, self._perturbation(pixels, x, learn)) * self.std + self.mean
        return (255 * edited).clamp(0, 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy(force=True)

    def state(self) -> dict[str, Array]:
        return {}

    def restore(self, state: Mapping[str, Array]) -> None:
        """There is nothing to restore."""

    def _perturbation(self, pixels: Tensor, x: Tensor, learn: bool) -> Tensor | float:
        return 0.5

    def _normalised(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def _blend(self, x: Tensor, delta: Tensor | float) -> Tensor:
        return self.shares[0] * x + self.shares[1] * delta


class LearnedMap(FixedMap):
    """δ is made at the generator's own size and stretched to the image's.

    While it learns, normalisation uses the batch and ε is random. Otherwise an image's result depends on it alone.
    """

    def __init__(self, settings: Generator, device: str, seed: int) -> None:
        super().__init__(settings, device)
        with torch.random.fork_rng([]):
            self.random = torch.manual_seed(seed).clone_state()
            vae = Vae(settings.size, settings.width, settings.latent)
        self.vae = vae.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.descent = Descent(self.vae, settings.learning_rate)

    def state(self) -> dict[str, Array]:
        return self.descent.state() | {"random": self.random.get_state().numpy()}

    def restore(self, state: Mapping[str, Array]) -> None:
        self.descent.restore(state)
        self.random.set_state(torch.from_numpy(np.array(state["random"])))

    def _perturbation(self, pixels: Tensor, x: Tensor, learn: bool) -> Tensor:
        small = resized(x, (self.settings.size,) * 2)
        self.vae.train(learn)
        if learn and self.settings.mode != "untrained":
            self._learn(small, self._normalised(saliency_target(pixels, self.settings.size)))
        with torch.no_grad(), autocast(self.device):
            noise = self._noise(len(x)) if learn else x.new_zeros(len(x), self.settings.latent)
            delta = self.vae(small, noise)[0]
        return resized(delta.float(), x.shape[2:])

    @torch.enable_grad()
    def _learn(self, x: Tensor, target: Tensor) -> None:
        with autocast(self.device):
            delta, mean, log_variance = self.vae(x, self._noise(len(x)))
        if self.settings.mode == "shuffled":  # a lone image gets its own map, upside down
            target = target.roll(1, 0) if len(target) > 1 else target.flip(2, 3)
        divergence = losses.divergence(mean.float(), log_variance.float())
        error = losses.reconstruction(self._blend(x, delta.float()), target)
        self.descent.step(self.settings.divergence_weight * divergence + self.settings.reconstruction_weight * error)
        self.measured = {"divergence": divergence.item(), "reconstruction": error.item()}

    def _noise(self, count: int) -> Tensor:
        return torch.randn(count, self.settings.latent, generator=self.random).to(self.device)
