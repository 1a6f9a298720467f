"""What a run of a suite prints."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from da_bench.records import Record


def line(record: Record, fresh: bool) -> str:
    name, values, tags = f"{record.name} · seed {record.seed}", record.metrics, record.tags
    if record.failure:
        return f"{name}: failed. {record.failure}\n  Log: {tags['failure_log']}"
    when = "" if fresh else " (done before)"
    if "gain" not in values:
        return f"{name}: {tags['verdict']}{when}. {tags.get('reason', '')}\n{tags['note']}"
    return f"{name}: {values['source_only']:.1f} → {values['adapted']:.1f}{when}"


def print_tables(records: Sequence[Record]) -> None:
    """One table a method and data set, so that each fits a narrow terminal."""
    tables: dict[str, Table] = {}
    for record in records:
        title = f"{record.name.method} on {record.name.dataset}"
        if title not in tables:
            tables[title] = Table(
                "task", "recipe", title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
            )
            for heading in ("seed", "source", "adapted", "ceiling", "gain [95%]", "verdict", "s"):
                tables[title].add_column(heading, justify="right")
        if metric := record.tags.get("metric"):
            tables[title].title = f"{title}: {metric.replace('_', ' ')}"
        tables[title].add_row(record.name.task, record.name.recipe, str(record.seed), *_cells(record))
    # Wide enough that no figure is ever cut short.
    console = Console(markup=False, emoji=False, highlight=False, width=200)
    for table in tables.values():
        console.print()
        console.print(table)


def _cells(record: Record) -> list[str]:
    if record.failure:
        return ["", "", "", "", "failed", ""]
    values = record.metrics
    scores = [f"{values[name]:.1f}" if name in values else "–" for name in ("source_only", "adapted", "supervised")]
    gain = "{gain:+.1f} [{gain_low:+.1f}, {gain_high:+.1f}]".format_map(values) if "gain" in values else "–"
    return [*scores, gain, record.tags["verdict"], f"{values['wall_seconds']:.0f}"]
