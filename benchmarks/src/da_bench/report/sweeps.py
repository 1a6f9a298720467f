"""For each sweep, the setting that a label-free rule chooses, beside the one that target labels would."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from da_bench.records import Record, budget
from da_bench.report.table import Table, grouped, in_order, title_of


def rule_score(run: Record) -> float | None:
    rule = run.tags["rule"]
    return run.metrics.get(f"rule/{rule}", run.metrics.get(rule))


def by_rule(points: Sequence[Record]) -> Record | None:
    """None if the rule could score no point."""
    return max((run for run in points if rule_score(run) is not None), key=lambda r: rule_score(r) or 0, default=None)


def sweeps(records: Iterable[Record]) -> list[list[Record]]:
    """The points of each task, swept recipe and seed."""
    swept = (run for run in in_order(records) if "swept" in run.tags and "gain" in run.metrics)
    return list(grouped(swept, lambda run: (*run.name[:3], run.tags["swept"], run.labels, run.seed)).values())


def as_chosen(records: Sequence[Record]) -> Iterator[Record]:
    """Each sweep as one run: the rule's choice, at the cost of all its points. Other runs stay as they are."""
    yield from (run for run in records if "swept" not in run.tags)
    for points in sweeps(records):
        if run := by_rule(points):
            name = run.name._replace(recipe=f"{run.tags['swept']} (by {run.tags['rule']}){budget(run.labels)}")
            seconds = sum(point.metrics["wall_seconds"] for point in points)
            yield replace(run, name=name, metrics={**run.metrics, "wall_seconds": seconds})


def sweep_tables(records: Sequence[Record]) -> Iterator[Table]:
    def title(points: Sequence[Record]) -> str:
        return f"Sweep of {points[0].name.method} {points[0].tags['swept']} on {title_of(points[0])}"

    for heading, found in grouped(sweeps(records), title).items():
        pairs = [(by_rule(points), max(points, key=lambda run: run.metrics["adapted"])) for points in found]
        rows = [[best.name.task, str(best.seed), *_choice(ruled), *_choice(best)] for ruled, best in pairs]
        means = [[run.metrics["adapted"] for run in column if run] for column in zip(*pairs, strict=True)]
        ruled, best = (f"{fmean(scores):.1f}" if len(scores) == len(pairs) else "–" for scores in means)
        header = ["task", "seed", f"chosen by {found[0][0].tags['rule']}", "score", "oracle (target labels)", "score"]
        yield Table(heading, header, rows, [["mean", "", "", ruled, "", best]])


def _choice(run: Record | None) -> list[str]:
    return [run.tags["point"], f"{run.metrics['adapted']:.1f}"] if run else ["this `rule` has no score here", "–"]
