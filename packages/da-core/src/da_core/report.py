"""How an adaptation ended and why, as `report.json` and a self-contained `report.html`."""

import base64
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Verdict = Literal["adapted", "unchanged"]
Curves = dict[str, list[tuple[int, float]]]


@dataclass(frozen=True)
class Section:
    """A heading and a paragraph, then a picture, a table (one mapping a row), or both."""

    title: str
    text: str
    figure: "Figure | None" = None
    table: Sequence[Mapping[str, object]] = ()


@dataclass(frozen=True)
class Report:
    """`reason` is a sentence or two for people. `evidence` holds JSON values, all reached without target labels."""

    verdict: Verdict
    reason: str
    evidence: Mapping[str, Any] = field(default_factory=dict)
    sections: Sequence[Section] = ()
    curves: Curves = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"

    def write(self, folder: Path, title: str) -> None:
        import jinja2

        from da_core.plots import curves_figure

        record = {"verdict": self.verdict, "reason": self.reason, "evidence": self.evidence, "curves": self.curves}
        (folder / "report.json").write_text(json.dumps(record, indent=1, allow_nan=False), "utf-8")
        sections = list(self.sections)
        if self.curves:
            sections.append(Section("Training", "What each stage measured, by step.", curves_figure(self.curves)))
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters.update(png=_png, cell=_cell)
        page = environment.from_string(files("da_core").joinpath("report.html").read_text("utf-8"))
        (folder / "report.html").write_text(
            page.render(title=title, report=self, sections=sections), "utf-8", "replace"
        )


def read_report(folder: Path) -> Report:
    """The report in a model folder, without its pictures."""
    return Report(**json.loads((folder / "report.json").read_text("utf-8")))


def _png(figure: "Figure") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _cell(value: object) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)
