"""Methods ranked over many tasks: gain, harm, rank, paired tests and cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from da_core.data import Array
from da_core.evaluation.bootstrap import interval
from scipy import stats

from da_bench.records import Record, budget
from da_bench.report.sweeps import as_chosen
from da_bench.report.table import Cell, Table, cells, grouped, measure_of

HARM, LEAST_TASKS, DRAWS = 3, 3, 2000
LEGEND = (
    f"A leaderboard has the tasks that all its entrants ran. A task is harmed if it loses over {HARM} points. Tasks "
    "with one target are not independent, so the 95% interval resamples targets, and the p-values are those of "
    "Wilcoxon's signed-rank test on each target's mean, two-sided and uncorrected. The best rival is the other "
    "method's recipe with the highest mean gain. Controls have no shift, and count in no other column."
)
HEADER = [
    *("method", "mean gain [95%]", "harmed", "worst task", "worst control", "mean rank"),
    *("p, source only", "best rival", "lead", "p, rival", "seconds"),
]


@dataclass(frozen=True)
class Board:
    """`gains`, `seconds` and `controls` are entrants × tasks, best first. `targets` numbers each task's target."""

    title: str
    entrants: list[tuple[str, str]]
    gains: Array
    seconds: Array
    controls: Array
    targets: Array
    same_start: bool

    @classmethod
    def of(cls, found: Sequence[Cell]) -> Self | None:
        by_task = grouped((cell.mean for cell in found), lambda run: run.name[:2])
        entrants = sorted({cell.mean.name[2:] for cell in found})
        shared = {task: runs for task, runs in by_task.items() if len(runs) == len(entrants)}
        shifts = [task for task in shared if not _is_control(task[1])]
        if len(shifts) < LEAST_TASKS:
            return None

        def values(name: str, tasks: Sequence[tuple[str, str]]) -> Array:
            rows = [[r.metrics[name] for r in sorted(shared[task], key=lambda r: r.name[2:])] for task in tasks]
            return np.reshape(rows, (len(tasks), len(entrants))).T

        order, datasets = np.argsort(-values("gain", shifts).mean(1), stable=True), {task[0] for task in shifts}
        where = ", ".join(sorted(datasets)) if len(datasets) <= 2 else f"{len(datasets)} data sets"
        return cls(
            f"Leaderboard: {measure_of(found[0].runs[0])}, on {len(shifts)} tasks of {where}",
            [entrants[row] for row in order],
            values("gain", shifts)[order],
            values("wall_seconds", shifts)[order],
            values("gain", [task for task in shared if task not in shifts])[order],
            np.unique([f"{dataset} {_domains(task)[1]}" for dataset, task in shifts], return_inverse=True)[1],
            # Runs with labels are scored on the samples that each did not pick.
            bool(found[0].runs[0].labels or np.ptp(values("source_only", shifts), axis=0).max() < 0.1),
        )

    @property
    def names(self) -> list[str]:
        return [" ".join(entrant) for entrant in self.entrants]

    @property
    def harmed(self) -> Array:
        return 100 * (self.gains < -HARM).mean(1)

    @cached_property
    def intervals(self) -> list[tuple[float, float]]:
        count = self.targets.max() + 1
        weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)[:, self.targets]
        return [interval(weights @ gains / weights.sum(1)) for gains in self.gains]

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
            mean = "{:+.1f} [{:+.1f}, {:+.1f}]".format(gains.mean(), *self.intervals[row])
            control = f"{self.controls[row].min():+.1f}" if self.controls.size else "–"
            harm = [f"{self.harmed[row]:.1f}%", f"{gains.min():+.1f}", control]
            rest = [f"{ranks[row]:.2f}", _p(self.p_value(gains)), *against, f"{self.seconds[row].mean():.1f}"]
            rows.append([self.names[row], mean, *harm, *rest])
        return Table(self.title + " (from different source models)" * (not self.same_start), HEADER, rows, [])


def boards(records: Sequence[Record]) -> Iterator[Board]:
    """One for each measure and label budget, over the data sets that have the same entrants."""
    scored = cells(run for run in as_chosen(records) if "gain" in run.metrics)
    parts = grouped(scored, lambda cell: (cell.runs[0].labels, measure_of(cell.runs[0]), cell.mean.name.dataset))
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


def _domains(task: str) -> tuple[str, str]:
    source, _, target = task.partition("→")
    return source, target.partition("+")[0]


def _is_control(task: str) -> bool:
    """A domain against itself, perhaps with another class mix."""
    source, target = _domains(task)
    return source == target and not task.endswith("+haze")


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"
