"""A domain as the unchanged network sees it."""

from collections.abc import Sequence

import numpy as np
from da_core import Options
from da_core.data import Array, Unlabelled
from da_core.data.samples import Samples, images_of, in_content_order

from fomo_shift.network.encoder import TorchNetwork
from fomo_shift.network.statistics import Layer, Moments, measured

BATCH_PIXELS = 2**20


class Sample:
    """Some of a domain's images, with the moments and the answers that the unchanged network gives them."""

    def __init__(
        self, network: TorchNetwork, layers: Sequence[Layer], data: Unlabelled[Samples], most: int, options: Options
    ) -> None:
        data = in_content_order(data)
        data = data.take(np.random.default_rng(options.seed).permutation(len(data))[:most])
        self.batches = list(network.batches(images_of(data), options.device))
        self.moments, embeddings = measured(network.classifier, layers, self.batches)
        network.remember(images_of(data), embeddings)
        probabilities = network.classifier.head(embeddings)
        self.answers, self.mix = probabilities.argmax(1), probabilities.mean(0)
        self.even = np.full(len(data), 1 / len(data), np.float32)
        # One group says nothing of how groups differ: it is the site itself.
        self.independent = groups if (groups := len(set(data.groups or ()))) > 1 else len(data)

    def in_large_batches(self) -> list[Array]:
        """Matching goes by the images seen so far, so the first batch must stand for the rest."""
        pixels = np.concatenate(self.batches)
        return np.array_split(pixels, max(len(pixels) // max(BATCH_PIXELS // pixels[0, ..., 0].size, 8), 1))

    def mixed(self, weights: Array) -> list[Moments]:
        return [moments.mixed(weights) for moments in self.moments]

    def gaps(self, goals: Sequence[Moments]) -> Array:
        """From each of the first layers to its goal."""
        return np.array([own.gap(goal) for own, goal in zip(self.mixed(self.even), goals, strict=False)])

    def weights(self, mix: Array) -> Array:
        """The weight of each image that gives these images the class `mix`, as far as they hold its classes."""
        weights = (mix / np.maximum(np.bincount(self.answers, minlength=len(mix)), 1))[self.answers] + 1e-9
        return (weights / weights.sum()).astype(np.float32)

    def variation(self, layers: int) -> tuple[Array, Array]:
        """In each of the first `layers`, the gap from all images to a typical class, and to a typical image."""
        member = np.float32(np.unique(self.answers)[:, None] == self.answers)
        classes, images = [], []
        for moments in self.moments[:layers]:
            whole = moments.mixed(self.even)
            classes.append(moments.mixed(member / member.sum(1, keepdims=True)).gap(whole).mean())
            images.append(moments.gap(whole).mean())
        return np.array(classes), np.array(images)
