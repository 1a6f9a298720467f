"""From runs to tables of plain text: tasks by methods, with the mean over seeds in each cell."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from statistics import fmean

from da_bench.records import Record, mean_of, mean_over_tasks, verdict_of

ORACLE, CEILING = "oracle (target labels)", "ceiling (target labels)"
LEGEND = (
    "A cell gives the score, then the gain over source-only with its 95% paired bootstrap interval, averaged over "
    "seeds. A win has its whole interval above zero, and a harm below. Each recipe reached its verdict without target "
    "labels. The oracle uses them: for each seed it takes the best of source-only and the recipes shown. The ceiling "
    "is trained on them. Seconds are those of one adaptation."
)


@dataclass(frozen=True)
class Cell:
    """The seeds of one recipe on one task."""

    runs: Sequence[Record]

    @cached_property
    def mean(self) -> Record:
        return mean_of(self.runs)

    @property
    def is_win(self) -> bool:
        return self.mean.metrics.get("gain_low", 0) > 0

    @property
    def is_harm(self) -> bool:
        return self.mean.metrics.get("gain_high", 0) < 0


@dataclass(frozen=True)
class Table:
    """`rows` has one row a task, and `summary` the rows below them. The first of a row's texts names it."""

    title: str
    header: list[str]
    rows: list[list[str]]
    summary: list[list[str]]


def grouped[T, K](records: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def in_order(records: Iterable[Record]) -> list[Record]:
    """By name, the default recipe first: a table does not depend on the order in which its runs ended."""
    return sorted(records, key=lambda r: (*r.name[:3], r.name.recipe != "default", r.name.recipe, r.seed))


def cells(records: Iterable[Record]) -> list[Cell]:
    return [Cell(runs) for runs in grouped(in_order(records), lambda record: record.name).values()]


def references(runs: Sequence[Record]) -> dict[str, float]:
    """Source-only, the oracle and the ceiling, from all recipes of one method on one task."""
    seeds = grouped((run for run in runs if "gain" in run.metrics), lambda run: run.seed).values()
    found = {
        "source only": [same[0].metrics["source_only"] for same in seeds],
        ORACLE: [max(run.metrics[name] for run in same for name in ("source_only", "adapted")) for same in seeds],
        CEILING: [same[0].metrics["supervised"] for same in seeds if "supervised" in same[0].metrics],
    }
    means = {name: fmean(values) for name, values in found.items() if values}
    if ORACLE in means:  # a recipe that ran fewer seeds may have had the easier ones
        means[ORACLE] = max(means[ORACLE], *(cell.mean.metrics.get("adapted", 0) for cell in cells(runs)))
    return means


def family(record: Record) -> tuple[str, str]:
    """Runs that share a source-only model."""
    return record.name.method, record.tags.get("baseline", "default")


def cautions(records: Iterable[Record]) -> Iterator[str]:
    """Rows whose cells cannot be compared, as when only some recipes or methods were run again after a change."""
    rows = grouped(in_order(records), lambda run: (*run.name[:2], measure_of(run)))
    for (dataset, task, _), runs in rows.items():
        twins = grouped(runs, lambda run: (family(run), run.seed)).values()
        starts = ([run.metrics.get("source_only", 0) for run in same] for same in twins)
        if len({run.tags.get("data_fingerprint") for run in runs}) > 1:
            yield f"{dataset} {task}: its cells come from different data. Run them all again."
        elif any(max(scores) - min(scores) >= 0.1 for scores in starts):
            yield (
                f"{dataset} {task}: its recipes started from different source-only scores, and the table shows one. "
                "Run them all with the same code and baseline settings."
            )


def tables(records: Iterable[Record]) -> list[Table]:
    """One for each data set and measure."""
    return [_table(title, runs) for title, runs in grouped(in_order(records), title_of).items()]


def title_of(run: Record) -> str:
    return f"{run.name.dataset}: {measure_of(run)}"


def measure_of(run: Record) -> str:
    given = f", with {run.labels} target labels" * bool(run.labels)
    return run.tags.get("metric", "verdicts, not scored").replace("_", " ") + given


def _table(title: str, records: Sequence[Record]) -> Table:
    tasks, columns = list(grouped(records, lambda run: run.name.task)), []
    families = grouped(records, family)
    for (method, _), runs in families.items():
        known = {task: references(same) for task, same in grouped(runs, lambda run: run.name.task).items()}
        whose = f"{method} " if len(families) > 1 else ""
        plain = {
            name: _reference(f"{whose}{name}", [known.get(task, {}).get(name) for task in tasks])
            for name in ("source only", ORACLE, CEILING)
        }
        recipes = [
            _recipe(f"{method} {recipe}", {cell.mean.name.task: cell for cell in cells(same)}, tasks)
            for recipe, same in grouped(runs, lambda run: run.name.recipe).items()
        ]
        columns += [column for column in (plain["source only"], *recipes, plain[ORACLE], plain[CEILING]) if column]
    names = ["task", *tasks, "mean", "wins / harms", "left unchanged", "seeds", "seconds"]
    header, *body = ([*row] for row in zip_longest(names, *columns, fillvalue=""))
    summary = body[len(tasks) + (len(tasks) == 1) :]  # the mean of one task would repeat it
    return Table(title, header, body[: len(tasks)], [row for row in summary if any(row[1:])])


def _reference(heading: str, values: Sequence[float | None]) -> list[str]:
    if not (present := [value for value in values if value is not None]):
        return []
    mean = f"{fmean(present):.1f}{_part(len(present), len(values))}"
    return [heading, *("–" if value is None else f"{value:.1f}" for value in values), mean]


def _recipe(heading: str, by_task: Mapping[str, Cell], tasks: Sequence[str]) -> list[str]:
    found = list(by_task.values())
    runs, mean = [run for cell in found for run in cell.runs], mean_over_tasks([cell.mean for cell in found]).metrics
    seeds, scored = sorted({len(cell.runs) for cell in found}), "gain" in mean
    return [
        heading,
        *(_cell(by_task[task]) if task in by_task else "–" for task in tasks),
        _score(mean) + _part(len(found), len(tasks)) if scored else "",
        f"{sum(cell.is_win for cell in found)} / {sum(cell.is_harm for cell in found)}" if scored else "",
        f"{sum(run.tags['verdict'] == 'unchanged' for run in runs)} of {len(runs)}",
        f"{seeds[0]}–{seeds[-1]}" if seeds[1:] else str(seeds[0]),
        f"{mean['wall_seconds']:.0f}",
    ]


def _cell(cell: Cell) -> str:
    metrics, verdict = cell.mean.metrics, verdict_of(cell.runs)
    if "gain" not in metrics:
        return verdict
    return (
        f"{metrics['adapted']:.1f} (unchanged)" if verdict == "unchanged" and not metrics["gain"] else _score(metrics)
    )


def _score(metrics: Mapping[str, float]) -> str:
    interval = " [{gain_low:+.1f}, {gain_high:+.1f}]".format_map(metrics) if "gain_low" in metrics else ""
    return f"{metrics['adapted']:.1f} ({metrics['gain']:+.1f}{interval})"


def _part(present: int, tasks: int) -> str:
    return "" if present == tasks else f", on {present} of {tasks} tasks"
