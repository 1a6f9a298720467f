"""What a run of a suite prints."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from da_bench.jobs import Outcome
from da_bench.runner import Result


def line(result: Result) -> str:
    job, outcome = result
    name = f"{job.benchmark.dataset} {job.task}, {job.benchmark.method} {job.recipe}, seed {job.seed}"
    if isinstance(outcome, Outcome):
        return f"{name}: {outcome.metrics['source_only']:.1f} → {outcome.metrics['adapted']:.1f}"
    return f"{name}: failed. {str(outcome).splitlines()[-1]}"


def print_tables(results: Sequence[Result]) -> None:
    """One table a method and data set, so that each fits a narrow terminal."""
    tables: dict[str, Table] = {}
    for job, outcome in results:
        title = f"{job.benchmark.method} on {job.benchmark.dataset}"
        if title not in tables:
            tables[title] = Table(
                "task", "recipe", title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
            )
            for heading in ("seed", "source", "adapted", "ceiling", "gain [95%]", "verdict", "s"):
                tables[title].add_column(heading, justify="right")
        if isinstance(outcome, Outcome):
            tables[title].title = f"{title}: {outcome.metric.replace('_', ' ')}"
        tables[title].add_row(job.task, job.recipe, str(job.seed), *_cells(outcome))
    # Wide enough that no figure is ever cut short.
    console = Console(markup=False, emoji=False, highlight=False, width=200)
    for table in tables.values():
        console.print()
        console.print(table)


def _cells(outcome: Outcome | Exception) -> list[str]:
    if not isinstance(outcome, Outcome):
        return ["", "", "", "", "failed", ""]
    values = outcome.metrics
    scores = [f"{values[name]:.1f}" if name in values else "–" for name in ("source_only", "adapted", "supervised")]
    gain = f"{values['gain']:+.1f} [{values['gain_low']:+.1f}, {values['gain_high']:+.1f}]"
    return [*scores, gain, outcome.verdict, f"{values['wall_seconds']:.0f}"]
