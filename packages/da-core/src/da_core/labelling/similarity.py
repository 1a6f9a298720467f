"""How alike two rows of one target are: by their distance, and by the paths that join them."""

import numpy as np
from scipy import linalg

from da_core.data import Array
from da_core.models.linalg import class_means, nearest, power, shrunk_covariance, unit

WIDTH, NEIGHBOURS, REACH = 128, 10, 0.99


def standardised(x: Array) -> Array:
    """Centred rows whose mean squared length is one."""
    centred = x - x.mean(0)
    return centred / (float(np.sqrt(centred.var(0).sum())) or 1.0)


def metric(z: Array, membership: Array) -> Array:
    """The linear map that plays down the directions in which rows of one class differ."""
    return power(shrunk_covariance(z - membership @ class_means(z, membership), 0.5), -0.5)


def closeness(a: Array, b: Array) -> Array:
    """The Gaussian kernel exp(-|a - b|²), for rows of length one."""
    return np.exp(2 * (a @ b.T) - 2)


def diffusion(z: Array) -> Array:
    """Where a random walk on the neighbour graph leads from each row. Products of these rows are a graph kernel."""
    found = nearest(z, z, NEIGHBOURS + 1)
    links = np.zeros((len(z), len(z)), np.float32)
    np.put_along_axis(links, found[:, 1:], 1 / np.arange(1, found.shape[1]), axis=1)
    links = links + links.T
    scale = np.maximum(links.sum(1), 1) ** -0.5
    laplacian = np.eye(len(z), dtype=np.float32) - REACH * scale[:, None] * links * scale
    return unit(linalg.inv(laplacian, assume_a="pos", check_finite=False))
