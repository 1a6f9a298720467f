"""Colour and stain correction: a linear map of the target's pixels, folded into the network's first convolution."""

import copy
from collections.abc import Iterable

import numpy as np
import torch
from da_core.data import Array
from da_core.models.classifiers import Classifier
from da_core.models.linalg import power
from torch import nn

# In squared levels of 255. Colours that vary less, as in grey images, are left as they are.
NOISE, STRIDE = 4, 7


def first_convolution(classifier: Classifier) -> str | None:
    """Its name, if it can hold the map. One without a bias has batch normalisation after it, which does as well."""
    for name, layer in classifier.named_modules():
        if isinstance(layer, nn.Conv2d):
            fits = (layer.in_channels, layer.groups) == (len(classifier.preprocessing.offset), 1)
            return name if fits and layer.bias is not None else None
    return None


def colours(batches: Iterable[Array]) -> Array:
    """Some pixels of each image, as rows."""
    return np.vstack([batch[:, ::STRIDE, ::STRIDE].reshape(-1, 3) for batch in batches])


def recoloured(classifier: Classifier, name: str, target: Array, source: Array, blend: float) -> Classifier:
    """A copy that sees the target's colours with the source's mean and covariance, by the map that moves them least."""
    matrix, offset = np.array(classifier.preprocessing.matrix), np.array(classifier.preprocessing.offset)
    y, x = target @ matrix + offset, source @ matrix + offset
    away, home = (np.atleast_2d(np.cov(rows.T)) + NOISE * matrix.T @ matrix for rows in (y, x))
    root, inverse = power(away, 0.5), power(away, -0.5)
    linear = blend * inverse @ power(root @ home @ root, 0.5) @ inverse + (1 - blend) * np.eye(len(offset))
    shift = y.mean(0) + blend * (x.mean(0) - y.mean(0)) - y.mean(0) @ linear

    layer = (moved := copy.deepcopy(classifier)).get_submodule(name)
    weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
    bias.add_(weight.sum((2, 3)) @ torch.tensor(shift).to(weight))
    weight.copy_(torch.einsum("ochw,ic->oihw", weight, torch.tensor(linear).to(weight)))
    return moved
