"""GUES: a VAE learns online to move each image toward its saliency map. It never sees the grader."""

from collections.abc import Mapping

import torch
from da_core.data import Array
from da_core.models.devices import autocast, pick_device
from da_core.storage.model_folder import prefixed, under
from da_core.training import DivergedError
from torch import Tensor, nn

from gues.io.calling import IMAGENET_MEAN, IMAGENET_STD
from gues.paper import losses
from gues.paper.networks import Vae
from gues.paper.saliency import resized, saliency_target
from gues.recipes import Generator

MOMENTUM, GRADIENT_LIMIT = 0.9, 20_000


class OnlineSgd:
    """One step a batch for the parameters that require a gradient, with state that can be stored."""

    def __init__(self, network: nn.Module, learning_rate: float) -> None:
        self.network, self.measured = network, dict[str, float]()
        self.moving = {name: value for name, value in network.named_parameters() if value.requires_grad}
        self.optimiser = torch.optim.SGD(self.moving.values(), learning_rate, MOMENTUM)

    def step(self, loss: Tensor) -> None:
        if not loss.isfinite():
            raise DivergedError(f"The loss is {loss.item()}. Lower the learning rate.")
        loss.backward()
        nn.utils.clip_grad_norm_(self.moving.values(), GRADIENT_LIMIT)
        self.optimiser.step()
        self.optimiser.zero_grad()

    def state(self) -> dict[str, Array]:
        frozen = dict(self.network.named_parameters()).keys() - self.moving.keys()
        changing = {name: value for name, value in self.network.state_dict().items() if name not in frozen}
        kept = self.optimiser.state
        momentum = {name: kept[value]["momentum_buffer"] for name, value in self.moving.items() if value in kept}
        return prefixed("network", changing) | prefixed("momentum", momentum)

    def restore(self, state: Mapping[str, Array]) -> None:
        tensors = {name: torch.tensor(array) for name, array in under("network", state).items()}
        self.network.load_state_dict(self.network.state_dict() | tensors)
        for name, array in under("momentum", state).items():
            value = self.moving[name]
            self.optimiser.state[value]["momentum_buffer"] = torch.empty_like(value).copy_(torch.tensor(array))


class Editor(OnlineSgd):
    """δ is made at the generator's own size and stretched to the image's.

    While it learns, normalisation uses the batch and ε is random. Otherwise an image's result depends on it alone.
    """

    learns = True

    def __init__(self, settings: Generator, device: str, seed: int) -> None:
        self.settings, self.device = settings, pick_device(device)
        with torch.random.fork_rng([]):
            self.random = torch.manual_seed(seed).clone_state()
            vae = Vae(settings.size, settings.width, settings.latent)
        vae.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        super().__init__(vae, settings.learning_rate)

    def __call__(self, images: Array, learn: bool) -> Array:
        """uint8, N × H × W × 3, both ways: a black box takes nothing else."""
        return self.edited(torch.tensor(images, device=self.device), learn).byte().contiguous().numpy(force=True)

    def edited(self, pixels: Tensor, learn: bool = False) -> Tensor:
        mean, std = (torch.tensor(v, device=self.device)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD))
        x = (pixels.permute(0, 3, 1, 2) / 255 - mean) / std
        if learn and self.learns:
            self.learn(x, (saliency_target(pixels, self.settings.size) - mean) / std)
        edited = self.blend(x, self.perturbation(x, learn)) * std + mean
        return (255 * edited).clamp(0, 255).round().permute(0, 2, 3, 1)

    def saliency(self, images: Array) -> Tensor:
        return saliency_target(torch.tensor(images, device=self.device), self.settings.size)

    def blend(self, x: Tensor, delta: Tensor | float) -> Tensor:
        return 0.8 * x + 0.2 * delta if self.settings.blend == "reference" else x + delta

    @torch.enable_grad()
    def learn(self, x: Tensor, target: Tensor) -> None:
        """One step on α·KL + β·R."""
        x = resized(x, target.shape[2:])
        with autocast(self.device):
            delta, mean, log_variance = self.network.train()(x, self._noise(len(x)))
        divergence = losses.divergence(mean.float(), log_variance.float())
        error = losses.reconstruction(self.blend(x, delta.float()), target)
        self.step(self.settings.divergence_weight * divergence + self.settings.reconstruction_weight * error)
        self.measured = {"divergence": divergence.item(), "reconstruction": error.item()}

    @torch.no_grad()
    def perturbation(self, x: Tensor, learn: bool) -> Tensor | float:
        noise = self._noise(len(x)) if learn else x.new_zeros(x.shape[0], self.settings.latent)
        with autocast(self.device, self.device.type != "cpu"):  # every processor gives a stored stream's answers
            delta = self.network.train(learn)(resized(x, (self.settings.size,) * 2), noise)[0]
        return resized(delta.float(), x.shape[2:])

    def state(self) -> dict[str, Array]:
        return super().state() | {"random": self.random.get_state().numpy()}

    def restore(self, state: Mapping[str, Array]) -> None:
        super().restore(state)
        self.random.set_state(torch.tensor(state["random"]))

    def _noise(self, count: int) -> Tensor:
        return torch.randn(count, self.settings.latent, generator=self.random).to(self.device)
