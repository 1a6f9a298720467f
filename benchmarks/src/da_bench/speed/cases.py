"""What a speed case is, and how it is measured."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from da_bench.memory import PeakMemory

Work = Callable[[], Any]
OURS, LIMIT = "ours", "limit"
LEAST_ROUNDS, MOST_ROUNDS, SECONDS = 1, 9, 12


def close(tolerance: float) -> Callable[[Any, Any], bool]:
    """Whether two arrays differ by at most this share of the second one's norm."""

    def agree(ours: Any, theirs: Any) -> bool:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        return ours.shape == theirs.shape and bool(np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs))

    return agree


@dataclass(frozen=True)
class Contest:
    """Ways to do one job. Each is called several times, must start afresh, and returns its answer.

    `agree` takes our answer and a peer's. `limit` does only the work that no implementation can avoid.
    """

    ours: Work
    peers: Mapping[str, Work] = field(default_factory=dict)
    agree: Callable[[Any, Any], bool] = field(default_factory=lambda: close(1e-4))
    limit: Work | None = None


@dataclass(frozen=True)
class Case:
    """`prepare(folder, small)` makes the inputs, in a scratch folder if they are files. Small ones serve the tests.

    The goal is a `ratio` to the fastest peer, or a time in `seconds`; with neither, it is the limit.
    """

    name: str
    work: str
    prepare: Callable[[Path, bool], Contest]
    ratio: float | None = None
    seconds: float | None = None
    needs_detectron2: bool = False


@dataclass(frozen=True)
class Timing:
    """For us, each peer and the limit: the best time, and how far resident memory rose in the first call."""

    seconds: dict[str, float]
    megabytes: dict[str, float]
    disagreeing: list[str]


def measure(contest: Contest, timed: bool = True) -> Timing:
    """A first call of each side warms it up and gives its answer. Then the sides take turns."""
    sides = {OURS: contest.ours, **contest.peers, **({LIMIT: contest.limit} if contest.limit else {})}
    seconds, megabytes, disagreeing, ours = {}, {}, [], None
    for name, work in sides.items():
        with PeakMemory() as before:
            pass
        with PeakMemory() as during:
            seconds[name], answer = _timed(work)
        megabytes[name] = max(during.megabytes - before.megabytes, 0)
        if name == OURS:
            ours = answer
        elif name != LIMIT and not contest.agree(ours, answer):
            disagreeing.append(name)
    rounds = int(np.clip(SECONDS / sum(seconds.values()), LEAST_ROUNDS, MOST_ROUNDS))
    for _ in range(rounds if timed else 0):
        for name, work in sides.items():
            seconds[name] = min(seconds[name], _timed(work)[0])
    return Timing(seconds, megabytes, disagreeing)


def _timed(work: Work) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = work()
    return time.perf_counter() - start, answer
