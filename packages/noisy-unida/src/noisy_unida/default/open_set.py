"""Moving the source's classes to the target: remove the shift, average neighbours, and set the threshold there."""

from dataclasses import replace

import numpy as np
from da_core.data import Array
from da_core.data.chunks import sample_rows
from da_core.models.linalg import GRAPH_BLOCK, nearest, power, propagate, shrunk_covariance, unit
from scipy import sparse

from noisy_unida.default.pca import coordinates, projection, within_basis
from noisy_unida.default.prototypes import Neighbours, Prototypes, Space, Threshold
from noisy_unida.default.source import WHITENING, fit_classes, fit_threshold, within_classes
from noisy_unida.recipes import Matching

NEIGHBOURS, PAIRS, PAIRED_ROWS, SLACK = 12, 10, 2048, 0.3
MOST_HELD_BACK = 0.35


def match(source: Array, membership: Array, target: Array, doubted: float, settings: Matching, seed: int) -> Prototypes:
    """`doubted` is the share of the target that the source-only model calls unknown."""
    random = np.random.default_rng(seed)
    target = sample_rows(target, GRAPH_BLOCK, random)
    centre, basis = projection(source, target)
    home, away = (within_basis(coordinates(rows, centre, basis)) for rows in (source, target))
    whitening = power(_pooled_noise(within_classes(home, membership), away), WHITENING)
    home, away = home @ whitening, away @ whitening

    shift = _shift(sample_rows(home, PAIRED_ROWS, random), sample_rows(away, PAIRED_ROWS, random), settings.rounds)
    space, classes = Space(centre, basis, whitening, shift), fit_classes(home, membership)
    neighbours = _neighbours(unit(away - shift), np.unique(np.concatenate(classes.subclasses), axis=0), settings.reach)
    threshold = _threshold(classes(neighbours(space(target))), min(doubted / 2, MOST_HELD_BACK))
    return Prototypes(space, classes, threshold, neighbours)


def tightened(prototypes: Prototypes, scores: Array) -> Prototypes:
    """The source-only model with a threshold set on its `scores` for the target."""
    return replace(prototypes, threshold=fit_threshold(scores, SLACK))


def _threshold(scores: Array, least_unknown: float) -> Threshold:
    """A few large, tight classes can hide a small new one. So some share stays unknown whatever the distances say."""
    fitted = fit_threshold(scores, SLACK)
    shortfall = np.minimum(np.quantile(fitted(scores), 1 - least_unknown), 0) / (1 - SLACK)
    return replace(fitted, typical=np.array(fitted.typical + shortfall, np.float32))


def _pooled_noise(at_home: Array, target: Array) -> Array:
    """What varies within classes in both domains. Without labels, it shows in the steps between neighbours."""
    z = unit(target - target.mean(0))
    away = shrunk_covariance(np.concatenate(target[:, None] - target[nearest(z, z, 3)]))
    return at_home + away * (np.trace(at_home) / np.trace(away))


def _shift(source: Array, target: Array, rounds: int) -> Array:
    """The mean step between mutual nearest neighbours, which ignores classes that only one domain has.

    The search starts halfway to the target's mean, since that mean is part shift and part class mix.
    """
    shift, home = target.mean(0) / 2, unit(source)
    for _ in range(rounds):
        away = unit(target - shift)
        forth, back = nearest(away, home, PAIRS), nearest(home, away, PAIRS)
        rows, ranks = np.nonzero((back[forth] == np.arange(len(away))[:, None, None]).any(2))
        shift = (target[rows] - source[forth[rows, ranks]]).mean(0)
    return shift


def _neighbours(z: Array, subclasses: Array, reach: float) -> Neighbours:
    """Propagate the target's rows over a graph in which the source's subclasses are fixed points.

    They give a class that is rare in the target neighbours of its own kind.
    """
    anchors = np.vstack([z, subclasses])
    near = nearest(z, anchors, NEIGHBOURS)
    votes = np.arange(near.shape[1], 0, -1, dtype=np.float32)
    origins = np.repeat(np.arange(len(z)), len(votes))
    links = sparse.csr_array((np.tile(votes, len(z)), (origins, near.ravel())), shape=(len(anchors), len(anchors)))
    among, outward = links[: len(z), : len(z)], links[: len(z), len(z) :]
    fixed = sparse.eye_array(len(subclasses), dtype=np.float32)
    links = sparse.block_array([[(among + among.T) / 2, outward], [None, fixed]], format="csr")
    consensus = propagate(sparse.csr_array(links / links.sum(1)[:, None]), anchors, reach)
    third = np.einsum("nd,nd->n", z, anchors[near[:, :3][:, -1]])
    closeness = np.array(max(np.quantile(third, 0.05), 1e-3), np.float32)
    return Neighbours(anchors, consensus, reach * votes / votes.sum(), closeness)
