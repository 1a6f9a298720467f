"""What the default recipe learns from the grader's answers, in three steps. `logs` are log probabilities.

No step looks at how common a grade should be. Without labels, a biased grader and label shift give the
same answers, so the mean grade stays where the grader put it, and no more images are referred than it refers.
"""

from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.models.array_api import namespace, softmax

LEAST_AGREEMENT, MOST_BETTER_ORDERS, STANDARD_ERRORS = 0.5, 0.1, 3
REFERABLE = 2


@dataclass(frozen=True)
class Pooling:
    """Step 1: the mean over the views that agree with the first, each less its own bias. `logs` are N × views × C."""

    agreement: Array
    offsets: Array

    @classmethod
    def fit(cls, logs: Array) -> "Pooling":
        logs = logs - logs.mean(2, keepdims=True)
        agreement = [correlation(logs[:, 0], logs[:, view]) for view in range(logs.shape[1])]
        return cls(np.array(agreement), (logs - logs[:, :1]).mean(0))

    @property
    def trusted(self) -> Array:
        return np.r_[True, self.agreement[1:] >= LEAST_AGREEMENT]

    def __call__(self, logs: Array) -> Array:
        return namespace(logs).sum((logs - self.offsets) * (self.trusted / self.trusted.sum())[:, None], axis=1)


@dataclass(frozen=True)
class Blend:
    """Step 2: the share of the grader's severity that its own views do not confirm goes to the bright spots.

    Severity is the slope of the logs along the grades. Its mean and spread over the stream are kept.
    """

    ramp: Array
    weight: float
    correlation: float
    centres: Array
    coefficients: Array

    @classmethod
    def fit(cls, views: Array, pooled: Array, spots: Array, grades: Array) -> "Blend":
        """`views` are the trusted ones. The spots get no weight unless they clearly rise with the grader's severity."""
        ramp = (grades - grades.mean()) / np.linalg.norm(grades - grades.mean())
        severities, opinions = views @ ramp, np.column_stack([pooled @ ramp, spots])
        together = correlation(*opinions.T)
        if together < STANDARD_ERRORS / np.sqrt(len(spots)):
            return cls(ramp, 0, together, opinions.mean(0), np.zeros(2))
        weight = 1 - np.mean([correlation(severities[:, 0], other) for other in severities.T[1:]]) ** 2
        coefficients = np.array([1 - weight, weight]) / opinions.std(0)
        coefficients *= opinions[:, 0].std() / (opinions @ coefficients).std()
        return cls(ramp, float(weight), together, opinions.mean(0), coefficients - (1, 0))

    def __call__(self, logs: Array, spots: Array) -> Array:
        change = namespace(logs).stack([logs @ self.ramp, spots], axis=1) - self.centres
        return logs + change @ np.outer(self.coefficients, self.ramp)


@dataclass(frozen=True)
class Decision:
    """Step 3: the grade that adds most to the expected accuracy plus quadratic kappa.

    With D_ij = (i − j)², kappa is 1 − o/e, where o = E D[truth, said] and e is the same for independent draws. So for
    probabilities p and their mean q, saying j is worth p_j − (pD)_j / e + (qD)_j o / e², less prices that hold the
    mean grade and the share of referrals.
    """

    worth: Array
    bonus: Array
    temperature: float

    @classmethod
    def fit(cls, logs: Array, grades: Array, own: Array | None, temperature: float) -> "Decision":
        """`own` is the grader's choice for each image. Without it, there are no prices."""
        p, distances = softmax(logs / temperature), np.subtract.outer(grades, grades) ** 2
        said, errors, chance = p.argmax(1), p @ distances, p.mean(0) @ distances
        for _ in range(4):  # o and e depend on the decisions, and settle at once
            observed, expected = errors[np.arange(len(p)), said].mean(), max(chance[said].mean(), 1e-9)
            worth, bonus = np.eye(len(grades)) - distances / expected, chance * observed / expected**2
            said = (p @ worth + bonus).argmax(1)
        if own is None:
            return cls(worth, bonus, temperature)
        values, referred = p @ worth, grades >= REFERABLE
        for _ in range(3):  # each price upsets the other less every time
            bonus = bonus - _price(values + bonus, grades, grades[own].mean()) * grades
            bonus = bonus - max(_price(values + bonus, referred, referred[own].mean()), 0) * referred
        return cls(worth, bonus, temperature)

    def __call__(self, logs: Array) -> Array:
        """Scores that add up to 1, and are highest at the decision."""
        values = softmax(logs / self.temperature) @ self.worth + self.bonus
        return softmax(values * float(len(self.bonus) / np.ptp(self.worth) ** 0.5))


def better_orders(logs: Array, grades: Array) -> float:
    """The share of the classes' orders along which the answers vary more than along this one.

    It is near 0 for grades in their true order, and anywhere for classes that have no order.
    """
    ramp = grades - grades.mean()
    ramps = np.vstack([ramp, np.random.default_rng(0).permuted(np.tile(ramp, (1000, 1)), axis=1)])
    variances = np.sum(ramps @ np.cov(logs.T) * ramps, axis=1)
    return float(np.mean(variances > variances[0] * (1 + 1e-6)))


def quadratic_kappa(true: Array, said: Array) -> float:
    """1 − E(t − s)² / the same for independent t and s; 1 where both are one and the same grade throughout."""
    by_chance = true.var() + said.var() + (true.mean() - said.mean()) ** 2
    return float(1 - np.mean((true - said) ** 2) / by_chance) if by_chance else 1.0


def correlation(a: Array, b: Array) -> float:
    """Pooled over columns; 0 where nothing varies."""
    a, b = a - a.mean(0), b - b.mean(0)
    scale = np.sqrt(np.vdot(a, a) * np.vdot(b, b))
    return float(np.vdot(a, b) / scale) if scale > 1e-9 else 0.0


def _price(values: Array, costs: Array, budget: float) -> float:
    """By bisection, the price nearest to 0 at which the decisions' mean cost is the budget, or just below."""

    def excess(price: float) -> float:
        return float(costs[(values - price * costs).argmax(1)].mean()) - budget

    if abs(start := excess(0)) < 1e-9:
        return 0
    low, high = sorted((0, np.copysign(np.ptp(values) + 1, start)))
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if excess(middle) > 1e-9 else (low, middle)
    return high
