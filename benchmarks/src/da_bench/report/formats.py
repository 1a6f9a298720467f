"""The report's files. Each format escapes the names that users gave in its own way."""

import base64
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
from da_core.data.tables import write_csv
from da_core.storage.outputs import staged

from da_bench.records import Name, Record, verdict_of
from da_bench.report import leaderboard
from da_bench.report.plot import gain_against_harm, gains_png
from da_bench.report.sweeps import sweep_tables
from da_bench.report.table import LEGEND, ORACLE, Table, cautions, cells, family, grouped, references, tables

FIGURES = ("source_only", "adapted", "gain", "gain_low", "gain_high", "gain_sd", "supervised", "wall_seconds")
IN_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "→": r"$\rightarrow$", "–": "--", "·": r"$\cdot$"},
    # After the end of a row, a bracket or a star would be read as its argument.
    **{"[": "{[}", "*": "{*}", "\n": " ", "\r": " "},
}


def write(folder: Path, suite: str, records: Sequence[Record], failed: Sequence[Record]) -> str:
    """Returns the Markdown."""
    ranked, picture = list(leaderboard.boards(records)), gains_png(cells(records))
    leading = [*(board.table() for board in ranked), *leaderboard.budget_tables(records)]
    shown, harms = [*leading, *sweep_tables(records), *tables(records)], gain_against_harm(ranked)
    warnings = [f"{record.name} · seed {record.seed} failed: {record.failure}" for record in failed]
    warnings += cautions(records)
    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(
        files(__package__).joinpath("page.html").read_text("utf-8")
    )
    plot = base64.b64encode(picture).decode() if any("gain" in record.metrics for record in records) else None
    parts = {"leading": leading, "tables": shown[len(leading) :], "harms": ranked and base64.b64encode(harms).decode()}
    legends = {"legend": LEGEND, "ranking": leaderboard.LEGEND}
    contents = {
        "report.html": page.render(suite=suite, warnings=warnings, plot=plot, **parts, **legends).encode(),
        "report.md": (text := "\n".join(_markdown(suite, shown, warnings))).encode(),
        "report.tex": "\n".join(_latex(shown, warnings)).encode(),
        "gains.png": picture,
        "leaderboard.png": harms,
    }
    for name, content in contents.items():
        with staged(folder / name) as scratch:
            scratch.write_bytes(content)
    with staged(folder / "report.csv") as scratch:
        write_csv(
            scratch,
            [*Name._fields, "metric", "verdict", "seeds", *FIGURES, "oracle_with_target_labels"],
            _rows(records),
        )
    return text


def _markdown(suite: str, shown: Sequence[Table], warnings: Sequence[str]) -> Iterator[str]:
    def literal(text: str) -> str:
        # A bracket before a sign opens an interval, and is no link while no parenthesis follows the closing one.
        return re.sub(r"[\\`*_|<>&#~$!]|\](?=[(\[:])", r"\\\g<0>", " ".join(text.split()))

    yield f"# {literal(suite)}\n"
    for table in shown:
        header, *rows = ([literal(text) for text in row] for row in (table.header, *table.rows, *table.summary))
        widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
        yield f"## {literal(table.title)}\n"
        for row in (header, ["-" * width for width in widths], *rows):
            yield f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |"
        yield ""
    yield from (f"- {literal(warning)}\n" for warning in warnings)
    yield from (f"{legend}\n" for legend in dict.fromkeys(map(_legend, shown)))


def _legend(table: Table) -> str:
    return leaderboard.LEGEND if table.header == leaderboard.HEADER else LEGEND


def _latex(shown: Sequence[Table], warnings: Sequence[str]) -> Iterator[str]:
    def literal(text: str) -> str:
        return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text.translate(str.maketrans(IN_LATEX)))

    def lines(rows: Sequence[Sequence[str]]) -> Iterator[str]:
        return (" & ".join(map(literal, row)) + r" \\" for row in rows)

    yield r"% Needs \usepackage{booktabs,graphicx}."
    for table in shown:
        yield from (
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{literal(f'{table.title}. {_legend(table)}')}}}",
        )
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"  # shrinks, and never stretches
        yield from (rf"\begin{{tabular}}{{l{'r' * len(table.header[1:])}}}", r"\toprule", *lines([table.header]))
        yield from (r"\midrule", *lines(table.rows), r"\midrule", *lines(table.summary))
        yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table*}", "")
    yield from (f"% {literal(warning)}" for warning in warnings)


def _rows(records: Sequence[Record]) -> Iterator[list[object]]:
    """One for each task and recipe, with figures as numbers."""
    rivals = grouped(records, lambda run: (run.name[:2], family(run), run.labels))
    for cell in cells(records):
        first = cell.runs[0]
        words = [*first.name, first.tags.get("metric", ""), verdict_of(cell.runs)]
        figures = [
            *map(cell.mean.metrics.get, FIGURES),
            references(rivals[first.name[:2], family(first), first.labels]).get(ORACLE),
        ]
        yield [*words, len(cell.runs), *("" if value is None else round(value, 3) for value in figures)]
