"""One step of SGD a batch, with state that can be stored: what the generator, TENT and SHOT-IM share."""

from collections.abc import Mapping

import torch
from da_core.data import Array
from da_core.storage.model_folder import prefixed, under
from da_core.training import DivergedError
from torch import Tensor, nn

from gues.networks import restore

MOMENTUM, GRADIENT_LIMIT = 0.9, 20_000


class Descent:
    """Moves those of the network's parameters that require a gradient."""

    def __init__(self, network: nn.Module, learning_rate: float) -> None:
        self.network = network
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
        stored = self.network.state_dict()
        buffers = {name: value for name, value in self.network.named_buffers() if name in stored}
        kept = self.optimiser.state
        momentum = {name: kept[value]["momentum_buffer"] for name, value in self.moving.items() if value in kept}
        return prefixed("network", self.moving | buffers) | prefixed("momentum", momentum)

    def restore(self, state: Mapping[str, Array]) -> None:
        restore(self.network, under("network", state))
        for name, array in under("momentum", state).items():
            value = self.moving[name]
            self.optimiser.state[value]["momentum_buffer"] = torch.empty_like(value).copy_(torch.tensor(array))
