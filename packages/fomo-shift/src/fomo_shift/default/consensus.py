"""What several learners agree on, blended with the head's own answers by how far that agreement can be trusted."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from da_core.data import Array
from da_core.models.linalg import neighbour_graph, one_hot, unit
from da_core.threads import single_threaded_blas
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from fomo_shift.default.partition import Logits, Partition
from fomo_shift.default.self_training import Problem, discriminant, ridge

NEIGHBOURS = 6
# Even where the head is right, the learners change about this share of its answers, and more with a small reference.
SLIPS, SLIPPED_ROWS = 0.05, 20
# Each learner starts from a guess at the shift: the least that is certain, the likeliest, or all of the difference.
LEARNERS: list[tuple[str, Callable[[Problem], Array]]] = [
    ("certain", partial(discriminant, shrinkage=1, balance=0.3, drift=0.25)),
    ("certain", partial(discriminant, shrinkage=0.1, balance=0, drift=0)),
    ("likely", partial(discriminant, shrinkage=0.3, balance=0.3, drift=0.5)),
    ("whole", partial(discriminant, shrinkage=0.3, balance=0, drift=0.5)),
    ("whole", partial(discriminant, shrinkage=0.3, balance=-0.3, drift=0.5)),
    ("certain", ridge),
    ("likely", ridge),
]


@dataclass(frozen=True)
class Consensus:
    """`probabilities` are target rows × cells. `trust` is the learners' weight in them; the head has the rest."""

    probabilities: Array
    agreement: float
    cohesion: float
    trust: float


def find_consensus(partition: Partition, logits: Logits, certain: Array, likely: Array) -> Consensus:
    """`certain` and `likely` are displacements of the target. The head's own answers are those without the first."""
    target, reference = partition.target, partition.reduced(partition.reference)
    classes = one_hot(partition.reference_cells, len(partition.mix))
    graph = neighbour_graph(unit((target - target.mean(0)) @ partition.basis), NEIGHBOURS)
    guesses = {"certain": certain, "likely": likely, "whole": target.mean(0) - partition.centre}
    problems = {
        name: Problem(
            reference, classes, partition.mix, partition.reduced(target - guess), logits(target - guess), graph
        )
        for name, guess in guesses.items()
    }
    own = softmax(problems["certain"].logits, axis=1)
    with single_threaded_blas() as threads, ThreadPoolExecutor(threads) as pool:
        answers = np.stack(list(pool.map(lambda learner: learner[1](problems[learner[0]]), LEARNERS)))
    joint = answers.mean(0)
    agreement, cohesion = common_share(answers - own), neighbour_kappa(graph, joint.argmax(1))
    disputed = float(np.mean(joint.argmax(1) != own.argmax(1)))
    # Self-training rests on classes that form clusters. The less they do, the more the learners must agree.
    trust = agreement ** (1 - cohesion) * disputed / (disputed + SLIPS + SLIPPED_ROWS / len(reference))
    blend = trust * joint + (1 - trust) * own

    # The votes for the winners say how sure to be. But learners share mistakes, and a new site is no easier than home.
    winners = blend.argmax(1)
    votes = trust * np.mean(answers.argmax(2) == winners) + (1 - trust) * own[np.arange(len(own)), winners].mean()
    at_home = softmax(logits(partition.reference), axis=1).max(1).mean()
    return Consensus(tempered(blend, min(votes, at_home)), agreement, cohesion, trust)


def common_share(changes: Array) -> float:
    """The mean product of two different `changes`, over the mean square of one: 1 if all are equal, 0 if unrelated."""
    flat = changes.reshape(len(changes), -1)
    products = flat @ flat.T
    own = max(float(np.trace(products)), 1e-12)
    return float(np.clip((products.sum() - own) / (len(flat) - 1) / own, 0, 1))


def neighbour_kappa(graph: sparse.csr_array, labels: Array) -> float:
    """How often neighbours share a label: 1 if always, and 0 if no more often than any two rows do."""
    links = graph.tocoo()
    others = links.row != links.col
    shared = np.average(labels[links.row[others]] == labels[links.col[others]], weights=links.data[others])
    chance = np.sum((np.bincount(labels) / len(labels)) ** 2)
    return float(max(shared - chance, 0) / max(1 - chance, 1e-6))


def tempered(probabilities: Array, confidence: float) -> Array:
    """The same answers, at the temperature that brings their mean confidence closest to `confidence`."""
    logits = np.log(probabilities + 1e-12)

    def gap(power: float) -> float:
        return abs(float(softmax(float(power) * logits, axis=1).max(1).mean()) - confidence)

    return softmax(float(minimize_scalar(gap, bounds=(0.25, 4), options={"xatol": 0.02}).x) * logits, axis=1)
