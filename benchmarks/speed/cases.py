"""What a speed case is, and how it is measured."""

import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from speed.memory import Rise

Work = Callable[[], Any]
OURS, LIMIT, ALSO = "ours", "limit", "also "
MOST_ROUNDS, SECONDS = 9, 6


def close(tolerance: float) -> Callable[[Any, Any], bool]:
    """Whether two arrays differ by at most this share of the second one's norm."""

    def agree(ours: Any, theirs: Any) -> bool:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        return ours.shape == theirs.shape and bool(np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs))

    return agree


def each_close(tolerance: float) -> Callable[[Any, Any], bool]:
    """`close`, for answers of several arrays."""
    return lambda ours, theirs: all(close(tolerance)(*pair) for pair in zip(ours, theirs, strict=True))


@dataclass(frozen=True)
class Contest:
    """Ways to do one job. Each is called several times, must start afresh, and returns its answer.

    `agree` takes our answer and a peer's. `limit` does only the work that no implementation can avoid. If `ours`
    is several jobs, the slowest counts. Peers whose names start with `ALSO` are shown, but do not set the ratio.
    """

    ours: Work | Sequence[Work]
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
    needs_cuda: bool = False


@dataclass(frozen=True)
class Timing:
    """For us, each peer and the limit: the best time, and how far resident memory rose in the first call."""

    seconds: dict[str, float]
    megabytes: dict[str, float]
    disagreeing: list[str]


def measure(contest: Contest, timed: bool = True) -> Timing:
    """A first call of each side warms it up and gives its answer. Then the sides take turns for about `SECONDS`."""
    ours = [contest.ours] if callable(contest.ours) else contest.ours
    sides = [*((OURS, work) for work in ours), *contest.peers.items()]
    sides += [(LIMIT, contest.limit)] if contest.limit else []
    best, megabytes, disagreeing, expected = [], dict[str, float](), [], None
    for name, work in sides:
        with Rise() as rise:
            seconds, answer = _timed(work)
        best.append(seconds)
        megabytes[name] = max(rise.megabytes, megabytes.get(name, 0))
        if name == OURS:
            expected = answer
        elif name != LIMIT and not contest.agree(expected, answer):
            disagreeing.append(name)
    # Beside a call that is this long, warming up is nothing.
    again = [side for side, seconds in enumerate(best) if timed and seconds < 2 * SECONDS]
    for _ in range(int(np.clip(SECONDS / (sum(best[side] for side in again) or 1), 1, MOST_ROUNDS))):
        for side in again:
            best[side] = min(best[side], _timed(sides[side][1])[0])
    times = {name: seconds for (name, _), seconds in zip(sides, best, strict=True)}
    return Timing(times | {OURS: max(best[: len(ours)])}, megabytes, disagreeing)


def command(name: str, *words: object, status: int = 0, **environment: str) -> None:
    """Run an installed command, or `python`."""
    program = sys.executable if name == "python" else Path(sysconfig.get_path("scripts"), name)
    done = subprocess.run([program, *map(str, words)], env=os.environ | environment, capture_output=True)
    if done.returncode != status:
        raise ChildProcessError(f"{name} ended with status {done.returncode}: {done.stderr.decode()}")


def _timed(work: Work) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = work()
    return time.perf_counter() - start, answer
