"""Geometry of embeddings: class means, whitening, principal directions and neighbours."""

import math
from typing import TYPE_CHECKING

import numpy as np

from da_core.data import Array
from da_core.data.chunks import chunks
from da_core.models.array_api import is_traced, namespace

if TYPE_CHECKING:
    from scipy import sparse

GRAPH_BLOCK = 8192


def power(matrix: Array, exponent: float) -> Array:
    """A power of a symmetric positive semi-definite matrix."""
    values, vectors = np.linalg.eigh(matrix)
    half = vectors * np.maximum(values, 0) ** (exponent / 2)
    return half @ half.T


def shrunk_covariance(residuals: Array, amount: float = 1.0) -> Array:
    """The covariance of centred rows, with `amount` times its mean variance added in every direction."""
    covariance = residuals.T @ residuals / len(residuals)
    level = np.trace(covariance) / len(covariance) or 1
    return covariance + amount * level * np.eye(len(covariance), dtype=covariance.dtype)


def one_hot(labels: Array, classes: int) -> Array:
    return (labels[:, None] == np.arange(classes)).astype(namespace(labels).float32)


def class_means(x: Array, membership: Array) -> Array:
    """One row a column of `membership` (rows × classes, soft or hard); zero for an empty class."""
    return membership.T @ x / np.maximum(membership.sum(0), 1e-9)[:, None]


def unit(x: Array) -> Array:
    xp = namespace(x)
    return x / xp.maximum(xp.sqrt(xp.sum(x * x, axis=1, keepdims=True)), 1e-30)


def principal_directions(centred: Array, most: int) -> Array:
    """Orthonormal columns that span about the `most` directions of largest variance, in no particular order."""
    if centred.shape[1] <= most:
        return np.eye(centred.shape[1], dtype=centred.dtype)
    basis = np.random.default_rng(0).standard_normal((centred.shape[1], min(most, len(centred))), dtype=np.float32)
    # Unless the rows are few or very wide, forming the scatter matrix once costs less than six products with the rows.
    scatter = centred.T @ centred if centred.shape[1] <= min(len(centred), 8 * most) else None
    for _ in range(3):
        basis = np.linalg.qr(centred.T @ (centred @ basis) if scatter is None else scatter @ basis)[0]
    return basis


def nearest(queries: Array, rows: Array, count: int, groups: Array | None = None) -> Array:
    """For each query the positions of its `count` nearest rows, nearest first. Memory does not grow with the pairs.

    Where the queries are the rows, `groups` puts the rows of a query's own group last.
    """
    count, half_lengths = min(count, len(rows)), np.einsum("ij,ij->i", rows, rows) / 2
    if is_traced(queries):
        return namespace(queries).argsort(half_lengths - queries @ rows.T, axis=1)[:, :count]
    found = np.empty((len(queries), count), dtype=np.int64)
    for part in chunks(queries, len(rows)):
        closeness = queries[part] @ rows.T
        closeness -= half_lengths
        if groups is not None:
            closeness[groups[part, None] == groups] = -1e30
        for rank in range(count):  # for a few neighbours, repeated argmax beats a partition
            found[part, rank] = best = closeness.argmax(1)
            closeness[np.arange(len(best)), best] = -np.inf
    return found


def neighbours(x: Array, count: int, groups: Array | None = None) -> Array:
    """Each row's `count` nearest rows, itself included unless `groups` put it last.

    Past `GRAPH_BLOCK` rows, they are sought within random blocks of that size, so that time grows linearly.
    """
    blocks = np.array_split(np.random.default_rng(0).permutation(len(x)), math.ceil(len(x) / GRAPH_BLOCK))
    found = np.empty((len(x), min(count, len(x))), dtype=np.int64)
    for block in blocks:
        found[block] = block[nearest(x[block], x[block], count, None if groups is None else groups[block])]
    return found


def neighbour_graph(x: Array, count: int, groups: Array | None = None) -> "sparse.csr_array":
    return linked(neighbours(x, count, groups), groups)


def linked(found: Array, groups: Array | None = None) -> "sparse.csr_array":
    """Rows × rows weights that average each row with the neighbours `found` for it, and with those that chose it.

    With `groups`, no row is linked to one of its own group, and so not to itself.
    """
    from scipy import sparse

    origins = np.repeat(np.arange(len(found)), found.shape[1])
    weights = (
        np.ones(found.size, np.float32) if groups is None else np.float32(groups[origins] != groups[found.ravel()])
    )
    links = sparse.csr_array((weights, (origins, found.ravel())), shape=(len(found), len(found)))
    links = links + links.T
    return sparse.csr_array(links / np.maximum(links.sum(1), 1)[:, None])


def propagate(graph: "sparse.csr_array", values: Array, reach: float = 0.8, rounds: int = 10) -> Array:
    """Label propagation: each round mixes the neighbours' values, by `reach`, with the starting ones."""
    spread = values
    for _ in range(rounds):
        spread = reach * (graph @ spread) + (1 - reach) * values
    return spread
