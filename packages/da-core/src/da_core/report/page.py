"""The one page that shows any method's report."""

import base64
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure

from da_core.plots import curves_figure, png
from da_core.report import Report, Section
from da_core.report.advice import HEADLINES, next_steps, standing


def page(report: Report, title: str) -> str:
    sections = list(report.sections)
    if report.curves:
        text = "What each stage measured, by step. A loss should fall and then level off."
        sections.append(Section("Training", text, curves_figure(report.curves)))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(png=_png, cell=_cell)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    advice = {"standing": standing(report), "headline": HEADLINES[standing(report)], "steps": next_steps(report)}
    return template.render(title=title, report=report, sections=sections, **advice)


def _png(figure: Figure | bytes) -> str:
    return base64.b64encode(png(figure) if isinstance(figure, Figure) else figure).decode()


def _cell(value: object) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value)
