"""Methods ranked over many tasks: gain, harm, rank, paired tests and cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from da_core.data import Array
from scipy import stats

from da_bench.records import Name, Record, budget
from da_bench.report.sweeps import as_chosen
from da_bench.report.table import Cell, Table, cells, grouped, measure_of

HARM, LEAST_TASKS = 3, 3
LEGEND = (
    f"A task is harmed if it loses over {HARM} points. One that an entrant failed or did not run counts as no gain. "
    "Tasks with one target are not independent, so the 95% interval is Student's with errors clustered by target, and "
    "the p-values are those of Wilcoxon's signed-rank test on each target's mean, two-sided and uncorrected. The best "
    "rival is the other method's recipe with the highest mean gain. Controls have no shift, and count nowhere else."
)
HEADER = [
    *("method", "mean gain [95%]", "harmed", "worst task", "worst control", "mean rank"),
    *("p, source only", "best rival", "lead", "p, rival", "seconds", "not run"),
]


@dataclass(frozen=True)
class Board:
    """`gains`, `seconds` and `controls` are entrants × tasks, best first; a task that was not run has no seconds.

    `targets` numbers each task's target.
    """

    title: str
    entrants: list[tuple[str, str]]
    gains: Array
    seconds: Array
    controls: Array
    targets: Array
    same_start: bool

    @classmethod
    def of(cls, found: Sequence[Cell]) -> Self | None:
        runs = {cell.mean.name: cell.mean.metrics for cell in found}
        entrants, shared = sorted({name[2:] for name in runs}), sorted({name[:2] for name in runs})
        if len(shifts := [task for task in shared if not _is_control(task[1])]) < LEAST_TASKS:
            return None

        def values(metric: str, tasks: Sequence[tuple[str, str]], absent: float = 0) -> Array:
            return np.array(
                [[runs.get(Name(*task, *who), {}).get(metric, absent) for task in tasks] for who in entrants]
            )

        order, datasets = np.argsort(-values("gain", shifts).mean(1), stable=True), {task[0] for task in shifts}
        where = ", ".join(sorted(datasets)) if len(datasets) <= 2 else f"{len(datasets)} data sets"
        starts = values("source_only", shifts, np.nan)
        return cls(
            f"Leaderboard: {measure_of(found[0].runs[0])}, on {len(shifts)} tasks of {where}",
            [entrants[row] for row in order],
            values("gain", shifts)[order],
            values("wall_seconds", shifts, np.nan)[order],
            values("gain", [task for task in shared if task not in shifts])[order],
            np.unique([f"{dataset} {_target(task)}" for dataset, task in shifts], return_inverse=True)[1],
            bool((np.nanmax(starts, 0) - np.nanmin(starts, 0)).max() < 0.1),
        )

    @property
    def names(self) -> list[str]:
        return [" ".join(entrant) for entrant in self.entrants]

    @property
    def harmed(self) -> Array:
        return 100 * (self.gains < -HARM).mean(1)

    @cached_property
    def intervals(self) -> list[tuple[float, float]]:
        """NaN if there is only one target."""
        count, means = self.targets.max() + 1, self.gains.mean(1)
        sums = np.array([np.bincount(self.targets, gains - gains.mean()) for gains in self.gains])
        errors = np.sqrt(np.square(sums).sum(1) * count / max(count - 1, 1)) / len(self.targets)
        margins = stats.t.ppf(0.975, count - 1) * errors
        return list(zip(means - margins, means + margins, strict=True))

    def p_value(self, differences: Array) -> float:
        means = np.bincount(self.targets, differences) / np.bincount(self.targets)
        return float(stats.wilcoxon(means).pvalue) if means.any() and len(means) > 1 else 1

    def table(self) -> Table:
        rows, ranks = [], stats.rankdata(-self.gains.round(3), axis=0).mean(1)
        for row, gains in enumerate(self.gains):
            against = ["–"] * 3
            if rivals := [at for at, (method, _) in enumerate(self.entrants) if method != self.entrants[row][0]]:
                lead = gains - self.gains[rivals[0]]
                against = [self.names[rivals[0]], f"{lead.mean():+.1f}", _p(self.p_value(lead))]
            mean = "{:+.1f} [{:+.1f}, {:+.1f}]".format(gains.mean(), *self.intervals[row]).removesuffix(" [+nan, +nan]")
            control = f"{self.controls[row].min():+.1f}" if self.controls.size else "–"
            harm = [f"{self.harmed[row]:.1f}%", f"{gains.min():+.1f}", control]
            rest = [f"{ranks[row]:.2f}", _p(self.p_value(gains)), *against, f"{np.nanmean(self.seconds[row]):.1f}"]
            rows.append([self.names[row], mean, *harm, *rest, str(np.isnan(self.seconds[row]).sum())])
        return Table(self.title + " (from different source models)" * (not self.same_start), HEADER, rows, [])


def boards(records: Sequence[Record]) -> Iterator[Board]:
    """One for each measure and label budget, over the data sets that have the same entrants."""
    scored = cells(run for run in as_chosen(records) if "gain" in run.metrics)
    parts = grouped(scored, lambda cell: (cell.runs[0].labels, measure_of(cell.runs[0]), cell.mean.name.dataset))
    parts = {key: _regulars(found) for key, found in parts.items()}
    alike = grouped(sorted(parts), lambda key: (*key[:2], frozenset(cell.mean.name[2:] for cell in parts[key])))
    return filter(None, (Board.of([cell for key in keys for cell in parts[key]]) for keys in alike.values()))


def budget_tables(records: Sequence[Record]) -> Iterator[Table]:
    """Mean gain by label budget, for each entrant on the tasks that it ran with every budget."""
    runs = [cell.mean for cell in cells(run for run in as_chosen(records) if "gain" in run.metrics)]
    runs = [run for run in runs if not _is_control(run.name.task)]
    budgets, rows = sorted({run.labels for run in runs}), []
    entrants = grouped(runs, lambda r: (r.name.method, r.name.recipe.removesuffix(budget(r.labels)), r.tags["metric"]))
    for entrant, own in entrants.items():
        tasks = [same for same in grouped(own, lambda run: run.name[:2]).values() if len(same) == len(budgets)]
        if tasks and len(budgets) > 1:
            gains = [[run.metrics["gain"] for run in sorted(same, key=lambda run: run.labels)] for same in tasks]
            rows.append([" ".join(entrant[:2]), entrant[2], str(len(tasks)), *map("{:+.1f}".format, np.mean(gains, 0))])
    if rows:
        yield Table("Mean gain by target labels", ["method", "measure", "tasks", *map(str, budgets)], rows, [])


def _regulars(found: Sequence[Cell]) -> list[Cell]:
    """Without the entrants that ran only half of a data set's tasks, or fewer."""
    tasks, entrants = {cell.mean.name.task for cell in found}, grouped(found, lambda cell: cell.mean.name[2:])
    return [cell for own in entrants.values() if 2 * len(own) > len(tasks) for cell in own]


def _target(task: str) -> str:
    """Without its variant, such as `+haze`."""
    return task.partition("→")[2].partition("+")[0]


def _is_control(task: str) -> bool:
    """A domain against itself, perhaps with another class mix."""
    source, _, target = task.partition("→")
    return target in (source, f"{source}+long-tailed", f"{source}+healthy")


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
