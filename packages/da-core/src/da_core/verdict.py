"""From label-free checks to a verdict: one rule for every method."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

SOURCE_MODEL = "source model"


@dataclass(frozen=True)
class Check:
    """One measurement that needs no target label, and its bounds.

    `meaning` tells a non-specialist what was measured. `objection` is the sentence to say if it is out of bounds.
    A value that could not be measured (None or NaN) is out of bounds.
    """

    name: str
    meaning: str
    value: float | None
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None
    objection: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", None if self.value is None or math.isnan(self.value) else float(self.value))

    @property
    def passed(self) -> bool:
        low, high = -math.inf if self.at_least is None else self.at_least, self.at_most
        return self.value is not None and low <= self.value <= (math.inf if high is None else high)

    @property
    def bound(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return " and ".join(f"{side} {value:.3g}" for side, value in bounds.items() if value is not None)


@dataclass(frozen=True)
class Candidate[P]:
    """A named way to adapt, and the predictor that it gave. `change` says in a sentence what it changed.

    One whose checks rule it out before it is fitted carries the source model as its predictor.
    """

    name: str
    predictor: P
    change: str
    checks: Sequence[Check] = ()

    @property
    def objection(self) -> str:
        """Empty if every check passed. Otherwise the first failure's, since later ones often follow from it."""
        failed = (check for check in self.checks if not check.passed)
        return next((check.objection or f"Its {check.name} should be {check.bound}." for check in failed), "")


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What labels say of a model against its `rival`, over the whole target: in points of `measure`, at 95%.

    `more_labels` is about how many more would settle it. `score` is the model's own, with its interval, where the
    labels allow. `worse_classes` has the estimated change of each class that lost.
    """

    gain: float
    gain_low: float
    gain_high: float
    measure: str
    labels: int
    rival: str = "the source model"
    more_labels: int = 0
    score: Sequence[float] | None = None
    worse_classes: Mapping[str, float] = field(default_factory=dict)
    remarks: Sequence[str] = ()

    @property
    def decision(self) -> Literal["better", "worse", "undecided"]:
        return "better" if self.gain_low > 0 else "worse" if self.gain_high < 0 else "undecided"

    @property
    def sentences(self) -> list[str]:
        said = [
            f"Against {self.rival}, {self.measure} on the whole target changes by {self.gain:+.1f} points "
            f"(95% interval {self.gain_low:+.1f} to {self.gain_high:+.1f}), "
            f"judged from {self.labels} labelled case{'s' * (self.labels != 1)}."
        ]
        if self.more_labels:
            said.append(f"About {self.more_labels} more would settle it.")
        if self.score:
            said.append("Its {} there is about {:.1f} ({:.1f} to {:.1f}).".format(self.measure, *self.score))
        if self.worse_classes:
            losses = ", ".join(f"{name} ({change:+.1f})" for name, change in self.worse_classes.items())
            said.append(f"Classes that seem to have got worse: {losses}.")
        return [*said, *self.remarks]

    def __str__(self) -> str:
        return f"{self.decision}: " + "\n".join(self.sentences)


@dataclass(frozen=True)
class Verdict:
    """`reason` is for people. `chosen` names the candidate that the user gets, and `checks` has every candidate's.

    Once there are labels, `verification` has the measured gain.
    """

    verdict: Literal["adapted", "unchanged"]
    reason: str
    _: KW_ONLY
    chosen: str = SOURCE_MODEL
    checks: Mapping[str, Sequence[Check]] = field(default_factory=dict)
    verification: Verification | None = None

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"


def decide[P](source: P, candidates: Iterable[Candidate[P]], falls_back: bool = True) -> tuple[P, Verdict]:
    """The last candidate that passes all its checks, or else the source model. List the boldest last.

    A recipe that does not fall back, as in the papers, takes the last candidate whatever the checks say.
    """
    chosen, checks, refusals = Candidate(SOURCE_MODEL, source, ""), {}, list[str]()
    for candidate in candidates:
        checks[candidate.name] = candidate.checks
        if candidate.predictor is not source and not (falls_back and candidate.objection):
            chosen, refusals = candidate, []
        elif candidate.objection:
            refusals.append(f"Not applied: {candidate.name}. {candidate.objection}")
    warning = chosen.objection and f"This recipe does not fall back, although a check failed. {chosen.objection}"
    reason = " ".join(filter(None, [chosen.change, warning, *refusals])) or "This recipe has no stage that adapts."
    word: Literal["adapted", "unchanged"] = "unchanged" if chosen.predictor is source else "adapted"
    return chosen.predictor, Verdict(word, reason, chosen=chosen.name, checks=checks)
