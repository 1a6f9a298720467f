"""Each channel's mean and spread after a network's normalisation layers: measuring them, and moving them.

For batch normalisation this is AdaBN (Li et al., 2016). Since a move is folded into the layer's own scale and bias, it
serves layer and group normalisation as well, and so transformers.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from da_core.data import Array
from da_core.models.classifiers import Classifier
from torch import Tensor

# A channel that hardly varies in the target is not amplified beyond this.
MOST_SCALE, EPSILON = 10, 1e-6


@dataclass(frozen=True)
class Layer:
    """A normalisation layer by its name, and the axis of its channels."""

    name: str
    axis: int


@dataclass(frozen=True)
class Moments:
    """One layer's mean and mean square over an image's positions: a row an image or a class, a column a channel."""

    mean: Array
    square: Array

    @property
    def spread(self) -> Array:
        return np.sqrt(np.maximum(self.square - self.mean**2, 0) + EPSILON)

    def mixed(self, weights: Array) -> "Moments":
        return Moments(weights @ self.mean, weights @ self.square)

    def gap(self, home: "Moments") -> Array:
        """The squared Wasserstein distance between Gaussians, in units of the variance at `home`, over the channels."""
        return np.mean(((self.mean - home.mean) ** 2 + (self.spread - home.spread) ** 2) / home.spread**2, axis=-1)


@torch.no_grad()
def normalisation_layers(classifier: Classifier) -> list[Layer]:
    """In the order in which they run. Each is tried: its bias must add to one axis of what `_tapped` sees."""
    calls: list[tuple[str, Tensor]] = []
    with ExitStack() as hooks:
        for name, module in classifier.named_modules():
            scalable = all(isinstance(getattr(module, part, None), Tensor) for part in ("weight", "bias"))
            if "norm" in type(module).__name__.lower() and scalable and module.bias.ndim == 1:
                hook = module.register_forward_pre_hook(lambda _, given, name=name: calls.append((name, given[0])))
                hooks.enter_context(hook)
        classifier(torch.zeros(1, *classifier.preprocessing.crop, 3, device=classifier.device))
    counts = Counter(name for name, _ in calls)
    axes = ((name, _channel_axis(classifier.get_submodule(name), x)) for name, x in calls if counts[name] == 1)
    return [Layer(name, axis) for name, axis in axes if axis]


def stored_moments(classifier: Classifier, layer: Layer) -> Moments | None:
    """On its own data, batch normalisation gives its bias as the mean and its scale as the spread."""
    module: Any = classifier.get_submodule(layer.name)
    if getattr(module, "running_var", None) is None:
        return None
    variance = module.weight**2 * module.running_var / (module.running_var + module.eps)
    return Moments(module.bias.numpy(force=True), (variance + module.bias**2).numpy(force=True))


def measured(classifier: Classifier, layers: Sequence[Layer], batches: Iterable[Array]) -> tuple[list[Moments], Array]:
    """Each layer's moments, a row an image, and the embeddings."""
    seen: list[list[Array]] = [[] for _ in layers]
    with _tapped(classifier, layers, lambda index, x: seen[index].append(_moments(x).numpy(force=True))):
        embeddings = _embedded(classifier, batches)
    return [Moments(*np.concatenate(parts, axis=1)) for parts in seen], embeddings


def matched(
    classifier: Classifier, layers: Sequence[Layer], goals: Sequence[Moments], batches: Iterable[Array], blend: float
) -> tuple[Classifier, Array]:
    """A copy whose `layers` take the images the share `blend` of the way to their `goals`, and roughly its embeddings.

    Each layer must see the earlier ones corrected. To do that in one pass, they go by the images that they have seen.
    """
    totals, counts, moves = dict[int, Tensor](), Counter[int](), dict[int, Tensor]()

    def correct(index: int, x: Tensor) -> None:
        totals[index], counts[index] = _moments(x).sum(1) + totals.get(index, 0), counts[index] + len(x)
        now, goal = Moments(*(totals[index] / counts[index]).numpy(force=True)), goals[index]
        scale = np.minimum(goal.spread / now.spread, MOST_SCALE) ** blend
        shift = now.mean + blend * (goal.mean - now.mean) - scale * now.mean
        moves[index] = torch.tensor(np.array([scale, shift]), dtype=x.dtype, device=x.device)
        x.mul_(moves[index][0]).add_(moves[index][1])

    with _tapped(classifier, layers, correct):
        embeddings = _embedded(classifier, batches)
    moved = copy.deepcopy(classifier)
    for index, layer in enumerate(layers):
        module: Any = moved.get_submodule(layer.name)
        module.weight.mul_(moves[index][0])
        module.bias.mul_(moves[index][0]).add_(moves[index][1])
    return moved, embeddings


def _moments(x: Tensor) -> Tensor:
    """2 × images × channels."""
    x = x.reshape(len(x), -1, x.shape[-1])
    return torch.stack([x.mean(1), x.square().mean(1)])


@torch.no_grad()
def _embedded(classifier: Classifier, batches: Iterable[Array]) -> Array:
    return np.vstack([classifier(torch.from_numpy(one).to(classifier.device)).numpy(force=True) for one in batches])


@contextmanager
def _tapped(classifier: Classifier, layers: Sequence[Layer], see: Callable[[int, Tensor], object]) -> Iterator[None]:
    """`see` gets each layer's position and its output with the channels last, which it may change in place."""

    def seen(index: int, x: Tensor) -> None:
        see(index, x.movedim(layers[index].axis, -1))

    with ExitStack() as hooks:
        for index, layer in enumerate(layers):
            hooks.enter_context(_tap(classifier.get_submodule(layer.name), partial(seen, index)))
        yield


def _tap(module: torch.nn.Module, see: Callable[[Tensor], None]) -> Any:
    """Some layers hold their activation function, and are tapped before it."""
    if (after := next(module.children(), None)) is not None:
        return after.register_forward_pre_hook(lambda _, given: see(given[0]))
    return module.register_forward_hook(lambda _, __, out: see(out))


def _channel_axis(module: Any, x: Tensor) -> int:
    """0 if there is none, or if `x` is not one row an image, as among the windows of some transformers."""
    module, seen = copy.deepcopy(module), list[Tensor]()
    ramp = torch.arange(1.0, len(module.bias) + 1, device=x.device)
    with _tap(module, lambda out: seen.append(out.clone())):
        module(x.clone())
        module.bias.add_(ramp)
        module(x.clone())
    changes = {axis: (seen[1] - seen[0]).movedim(axis, -1) for axis in (1, -1) if len(seen) == 2 and len(x) == 1}
    fits = (
        axis for axis, change in changes.items() if change.shape[-1] == len(ramp) and change.allclose(ramp, atol=0.1)
    )
    return next(fits, 0)
