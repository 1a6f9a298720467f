"""Figures for reports. They never touch pyplot, so they need no display and leave no global state."""

import io
import math
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

SOURCE, TARGET, ADAPTED = "#55657e", "#d9692b", "#1b7f4b"


def panels(rows: int, columns: int, width: float = 3.0, height: float = 2.6) -> tuple[Figure, list[Axes]]:
    """A grid of axes, row by row, each `width` × `height` inches."""
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    with matplotlib.rc_context({"axes.spines.top": False, "axes.spines.right": False, "font.size": 9}):
        return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def literal(text: str) -> str:
    """Users' text as a plot label: shortened, and with dollar signs that do not start mathematics."""
    return (text if len(text) <= 28 else f"{text[:27]}…").replace("$", r"\$")


def curves_figure(curves: Mapping[str, Sequence[tuple[int, float]]]) -> Figure:
    columns = min(len(curves), 3)
    figure, axes = panels(math.ceil(len(curves) / columns), columns, height=2)
    for panel, (name, points) in zip(axes, curves.items(), strict=False):
        panel.plot(*zip(*points, strict=True), color=SOURCE)
        panel.set_title(name, fontsize=10)
    for panel in axes[len(curves) :]:
        panel.set_axis_off()
    return figure
