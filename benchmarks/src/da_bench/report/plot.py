"""The report's pictures."""

from collections.abc import Sequence

from da_core.plots import ADAPTED, SOURCE, TARGET, panels, png

from da_bench.report.leaderboard import HARM, Board
from da_bench.report.table import Cell

# More rows than this would make a picture too tall to open.
ROWS = 300


def gains_png(cells: Sequence[Cell]) -> bytes:
    """A row for each task and recipe: the mean gain with its interval, and each seed's gain as a tick."""
    scored = [cell for cell in cells if "gain" in cell.mean.metrics]
    figure, (panel,) = panels(1, 1, 9.5, 1.0 + 0.22 * len(shown := scored[:ROWS]))
    panel.axvline(0, color="black", linewidth=0.8)
    for row, cell in enumerate(shown):
        values, colour = cell.mean.metrics, ADAPTED if cell.is_win else TARGET if cell.is_harm else SOURCE
        panel.hlines(row, values.get("gain_low", values["gain"]), values.get("gain_high", values["gain"]), colour)
        panel.plot([run.metrics["gain"] for run in cell.runs], [row] * len(cell.runs), "|", color=colour, alpha=0.6)
        panel.plot(values["gain"], row, "o", color=colour, markersize=5)
    panel.set_yticks(range(len(shown)), [_label(cell) for cell in shown], parse_math=False, fontsize=8)
    panel.set_ylim(max(len(shown), 1) - 0.4, -0.6)
    panel.grid(color="#e8ebf0")
    panel.set_axisbelow(True)
    cut = f" (the first {ROWS} of {len(scored)})" if len(scored) > ROWS else ""
    panel.set_xlabel(f"gain over source-only in points, with its 95% interval{cut}")
    return png(figure)


def gain_against_harm(boards: Sequence[Board]) -> bytes:
    """A panel for each leaderboard. The best place is the upper left."""
    figure, axes = panels(max(len(boards), 1), 1, 7.5, 3.6)
    for panel, board in zip(axes, boards, strict=False):
        panel.axhline(0, color="black", linewidth=0.8)
        for row, name in enumerate(board.names):
            colour, marker = f"C{row % 10}", "osD^v"[row % 5]
            panel.vlines(board.harmed[row], *board.intervals[row], colour)
            panel.plot(board.harmed[row], board.gains[row].mean(), marker, color=colour, label=name.replace("$", r"\$"))
        panel.set(xlabel=f"% of tasks that lose over {HARM} points", ylabel="mean gain, with its 95% interval")
        panel.set_xlim(-2, max(board.harmed.max() * 1.1, 10))
        panel.set_title(board.title, fontsize=9, loc="left", parse_math=False)
        panel.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
    return png(figure)


def _label(cell: Cell) -> str:
    """A long name loses its start, since neighbouring rows differ at the end."""
    name = str(cell.mean.name)
    return name if len(name) <= 80 else f"…{name[-79:]}"
