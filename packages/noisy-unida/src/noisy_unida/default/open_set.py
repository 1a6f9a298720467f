"""Open-set recognition with no threshold given: fit prototypes on the source, and move them to the target."""

from dataclasses import dataclass, replace

import numpy as np
from da_core import Check
from da_core.data import Array
from da_core.data.chunks import sample_rows
from da_core.models.linalg import (
    GRAPH_BLOCK,
    class_means,
    linked,
    neighbours,
    one_hot,
    power,
    propagate,
    shrunk_covariance,
    unit,
)

from noisy_unida.default.pca import project, projection
from noisy_unida.default.prototypes import VOTERS, Prototypes
from noisy_unida.recipes import Matching

NEIGHBOURS, LEAST_SAMPLES = 6, 20


@dataclass(frozen=True)
class Match:
    """`likeness` is, for each class, the cosine between its source prototype and the target samples closest to it."""

    prototypes: Prototypes
    likeness: Array
    present: Array
    checks: list[Check]


def source_prototypes(x: Array, membership: Array, target: Array | None = None) -> Prototypes:
    """`membership` is samples × classes. A `target` only widens the space."""
    centre, basis = projection(x, target)
    z = project(x, centre, basis)
    # Half-way whitening: it mutes what varies within classes, and keeps the directions in which new classes differ.
    whitening = power(shrunk_covariance(z - membership @ class_means(z, membership), 3), -0.25)
    z = unit(z @ whitening)
    means, none = unit(class_means(z, membership)), z[:0]
    return Prototypes(centre, basis @ whitening, means, _threshold(z @ means.T), none, none, np.zeros(()), np.ones(()))


def match(x: Array, membership: Array, target: Array, settings: Matching, seed: int) -> Match:
    random = np.random.default_rng(seed)
    target = sample_rows(target, GRAPH_BLOCK, random)
    home = source_prototypes(x, membership, target)
    shift = _acquisition(home, class_means(project(x, home.centre, home.basis), membership), membership.mean(0), target)
    centre = home.centre + shift @ np.linalg.pinv(home.basis)
    z = unit(project(target, centre, home.basis))
    near = neighbours(z, NEIGHBOURS)
    furthest = np.einsum("nd,nd->n", z, z[near[:, :VOTERS][:, -1]])
    moved = replace(
        home,
        centre=centre,
        anchors=z,
        consensus=propagate(linked(near), z, settings.reach),
        reach=np.array(settings.reach, np.float32),
        closeness=np.array(max(np.quantile(furthest, 0.05), 1e-3), np.float32),
    )
    placed = moved.borrow(z, near[:, :VOTERS])

    likeness = _likeness(placed @ home.means.T)
    present = _present(likeness, home, sample_rows(x, GRAPH_BLOCK, random))
    few = f"It takes {LEAST_SAMPLES} target samples to adapt, and there are {len(target)}."
    none = "No source class can be recognised in the target with confidence."
    checks = [
        Check("samples", "Target samples used", len(target), at_least=LEAST_SAMPLES, objection=few),
        Check("classes_found", "Source classes recognised in the target", present.sum(), at_least=1, objection=none),
    ]

    means = home.means
    for _ in range(settings.rounds):
        cosines = placed @ means.T
        pseudo_labels = one_hot(cosines.argmax(1), len(means)) * present * (cosines > _threshold(cosines))
        means = unit(home.means + unit(class_means(z, pseudo_labels)))
    return Match(replace(moved, means=means, threshold=_threshold(placed @ means.T)), likeness, present, checks)


def two_means(values: Array) -> Array:
    """The cut that leaves the least variance within the two sides (Otsu's)."""
    ordered = np.sort(values).astype(float)
    sums, below = np.cumsum(ordered), np.arange(1, len(ordered))
    above = len(ordered) - below
    cut = np.argmax(below * above * (sums[:-1] / below - (sums[-1] - sums[:-1]) / above) ** 2)
    return np.array(ordered[cut : cut + 2].mean(), np.float32)


def _threshold(cosines: Array) -> Array:
    """A sample's second-best cosine is what it would score were its own class unknown.

    With those beside the best ones there are always two groups to cut between, even if nothing is unknown.
    """
    return two_means(np.concatenate([cosines.max(1), _runner_up(cosines)]))


def _runner_up(cosines: Array) -> Array:
    """Never below 1/C, which is about what an unrelated class scores once both domains are centred on C classes."""
    return np.maximum(np.partition(cosines, -2, axis=1)[:, -2], 1 / cosines.shape[1])


def _present(likeness: Array, home: Prototypes, source: Array) -> Array:
    """What one source class scores against the others' prototypes is what an absent class would score.

    Unless the best class gets a quarter of the way from there to what classes score at home, none counts as present.
    The bar is low on purpose: under a heavy shift the source-only model would call everything unknown.
    """
    strangers = _runner_up(home.means @ home.means.T)
    stranger = np.quantile(strangers, 0.75)
    at_home = np.median(_likeness(home.place(source) @ home.means.T))
    recognised = likeness.max() > stranger + (at_home - stranger) / 4
    return recognised & (likeness > two_means(np.concatenate([likeness[likeness > 0], strangers])))


def _likeness(cosines: Array) -> Array:
    """For each class, the mean cosine of the closer half of the samples that choose it; zero if none does."""
    chosen = cosines.argmax(1)
    ranked = (np.sort(cosines[chosen == index, index])[::-1] for index in range(cosines.shape[1]))
    return np.array([own[: max(3, len(own) // 2)].mean() if len(own) else 0 for own in ranked])


def _acquisition(home: Prototypes, means: Array, mix: Array, target: Array) -> Array:
    """The difference of the domains' means, less what is due to label shift.

    The fewer classes its samples choose, the more of the difference among class means is the classes themselves.
    """
    z = project(target, home.centre, home.basis)
    difference, seen = z.mean(0), one_hot((z @ home.means.T).argmax(1), len(mix)).mean(0)
    among_classes = np.linalg.lstsq((means - mix @ means).T, difference, rcond=1e-3)[0] @ (means - mix @ means)
    narrowness = min(np.sum((seen - mix) ** 2 / np.maximum(mix, 1e-3)) / (len(mix) - 1), 1)
    return difference - np.float32(np.sqrt(narrowness)) * among_classes
