"""Rules that choose among settings without target labels. Each scores class probabilities, and the highest wins."""

from collections.abc import Callable, Mapping

from da_core import Candidate, Predictor
from da_core.data import Array
from scipy.stats import entropy


def information(probabilities: Array) -> float:
    """Information maximisation: answers should be sure one by one, and varied together."""
    return float(entropy(probabilities.mean(0)) - entropy(probabilities, axis=1).mean())


def confidence(probabilities: Array) -> float:
    return float(probabilities.max(1).mean())


RULES: dict[str, Callable[[Array], float]] = {"information": information, "confidence": confidence}


def most_informative[P: Predictor](name: str, tried: Mapping[str, P], answers: Callable[[P], Array]) -> Candidate[P]:
    """Of one predictor a setting. The source model is not among them: these methods always adapt, as published."""
    setting = max(tried, key=lambda setting: information(answers(tried[setting])))
    among = f", chosen among {len(tried)} by information maximisation" * (len(tried) > 1)
    return Candidate(name, tried[setting], f"{name} was applied with {setting}{among}.")
