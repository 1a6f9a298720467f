"""The result of a run, and the mean of several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from da_core.evaluation.bootstrap import interval

AVERAGED = ("source_only", "adapted", "supervised", "gain", "wall_seconds", "peak_memory_mb")


class Name(NamedTuple):
    """What the seeds of a run have in common. The fields are the names of its tags."""

    dataset: str
    task: str
    method: str
    recipe: str

    def __str__(self) -> str:
        return f"{self.dataset} {self.task} · {self.method} {self.recipe}"


def budget(labels: int) -> str:
    """How a recipe's name ends when it has learned from target labels."""
    return f" + {labels} labels" * bool(labels)


@dataclass(frozen=True)
class Record:
    """A run as the store holds it. `draws` are the gains in each bootstrap draw, which are alike for all seeds."""

    name: Name
    seed: int
    tags: Mapping[str, str]
    metrics: Mapping[str, float] = field(default_factory=dict)
    draws: Sequence[float] = ()

    @property
    def failure(self) -> str | None:
        return self.tags.get("failure")

    @property
    def labels(self) -> int:
        return int(self.tags.get("labels", 0))


@dataclass(frozen=True)
class Input:
    """A file or folder that a method reads, and the fingerprint of its contents."""

    path: Path
    digest: str


@dataclass(frozen=True)
class Result:
    """A run that has just ended, with all that there is to log. One that failed has no `model`."""

    record: Record
    log: str
    started: float
    params: Mapping[str, Any]
    inputs: Mapping[str, tuple[str, Input]] = field(default_factory=dict)
    model: Path | None = None


def mean_of(records: Sequence[Record]) -> Record:
    """The first record, with the mean of each metric that all have. Its interval is that of the draws' mean gains."""
    if len(records) == 1:
        return records[0]
    shared = [name for name in AVERAGED if all(name in record.metrics for record in records)]
    means, draws = {name: float(np.mean([record.metrics[name] for record in records])) for name in shared}, []
    if "gain" in means:
        means["gain_sd"] = float(np.std([record.metrics["gain"] for record in records], ddof=1))
    if all(record.draws for record in records):
        draws = np.mean([record.draws for record in records], axis=0).tolist()
        means["gain_low"], means["gain_high"] = interval(np.array(draws))
    return replace(records[0], metrics=means, draws=draws)


def mean_over_tasks(records: Sequence[Record]) -> Record:
    """Tasks share their draws only if they share a target, or a variant of it such as `night+haze`.

    Other targets of the same size have drawn the same row numbers, which would tie their luck together.
    """
    targets = [record.name.task.partition("→")[2].partition("+")[0] for record in records]
    turns = np.unique(targets, return_inverse=True)[1]
    return mean_of([replace(r, draws=np.roll(r.draws, turn).tolist()) for r, turn in zip(records, turns, strict=True)])


def verdict_of(records: Sequence[Record]) -> str:
    adapted = sum(record.tags.get("verdict") == "adapted" for record in records)
    return {0: "unchanged", len(records): "adapted"}.get(adapted, f"adapted in {adapted} of {len(records)}")
