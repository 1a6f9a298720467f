"""How an adaptation ended and why, as `report.json` and a self-contained `report.html`."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from da_core.data.tables import write_table
from da_core.verdict import Check, Verdict, Verification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curves = dict[str, list[tuple[int, float]]]
IN_MEMORY, ADAPTATION_PAGE = "(in memory)", "adaptation.html"


@dataclass(frozen=True)
class Section:
    """A heading and a sentence on how to read it, then a picture (a figure or PNG bytes), a table, or both."""

    title: str
    text: str
    figure: "Figure | bytes | None" = None
    table: Sequence[Mapping[str, object]] = ()


@dataclass
class Findings:
    """What a method notes while it works, all without target labels.

    `evidence` holds JSON values. `cautions` are sentences that follow the verdict's reason, whatever it is.
    `tables` become files in the model folder: a header and rows under each file name.
    """

    evidence: dict[str, Any] = field(default_factory=dict)
    sections: list[Section] = field(default_factory=list)
    curves: Curves = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)
    tables: dict[str, tuple[Sequence[str], Iterable[Sequence[object]]]] = field(default_factory=dict)

    def write_tables(self, folder: Path) -> None:
        for name, (header, rows) in self.tables.items():
            write_table(folder / name, header, rows)


@dataclass(frozen=True)
class Report(Verdict):
    """A verdict with its evidence. `predictor` is the model that it chose, when `adapt` has just returned it."""

    evidence: Mapping[str, Any] = field(default_factory=dict)
    sections: Sequence[Section] = field(default=(), repr=False)
    curves: Curves = field(default_factory=dict, repr=False)
    _: KW_ONLY
    about: Mapping[str, str] = field(default_factory=dict)
    predictor: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, verdict: Verdict, findings: Findings, about: Mapping[str, str], predictor: object = None) -> Self:
        values: dict[str, Any] = vars(verdict) | {"reason": " ".join([verdict.reason, *findings.cautions])}
        shown: dict[str, Any] = {name: getattr(findings, name) for name in ("evidence", "sections", "curves")}
        return cls(**values, **shown, about=about, predictor=predictor)

    def write(self, folder: Path, title: str) -> None:
        from da_core.report.page import page

        record = {name: value for name, value in vars(self).items() if name not in ("sections", "predictor")}
        (folder / "report.json").write_text(json.dumps(record, indent=1, allow_nan=False, default=asdict), "utf-8")
        (folder / "report.html").write_text(page(self, title), "utf-8", "replace")


def about(method: str, recipe: str | None, **given: object) -> dict[str, str]:
    """What a report says of its job. `given` holds its inputs and its output as the user named them."""

    def shown(value: object) -> str:
        if isinstance(value, list) and value and isinstance(value[0], str | Path):
            return shlex.join(map(str, value))
        return without_secrets(str(value)) if isinstance(value, str | Path) else IN_MEMORY

    told = {"method": method, "recipe": recipe, "date": date.today().isoformat()} | given
    if isinstance(told.get("labels"), str | Path):
        told["labels"] = [told["labels"]]
    return {role: shown(value) for role, value in told.items() if value is not None}


def without_secrets(name: str) -> str:
    """An address without the password or key that it may hold. Any other name stays as it is."""
    return re.sub(r"(?<=://)(?:[^/]*@)?([^?]*).*", r"\1", name)


def read_report(folder: Path) -> Report:
    """The report in a model folder, without its pictures."""
    record = json.loads((folder / "report.json").read_text("utf-8"))
    checks = {name: [Check(**check) for check in found] for name, found in record.get("checks", {}).items()}
    verification = (found := record.get("verification")) and Verification(**found)
    return Report(**record | {"checks": checks, "verification": verification})
