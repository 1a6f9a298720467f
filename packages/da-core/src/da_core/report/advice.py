"""Where a report stands, in plain words, and what to do next."""

import shlex
from dataclasses import dataclass
from typing import Literal

from da_core.report import IN_MEMORY, Report

type Standing = Literal["unverified", "unchanged", "confirmed", "refuted", "undecided"]

HEADLINES: dict[Standing, str] = {
    "unverified": "Adapted, but the gain is unverified",
    "unchanged": "The model was left unchanged",
    "confirmed": "The gain is confirmed",
    "refuted": "The gain is refuted",
    "undecided": "The gain is still undecided",
}


@dataclass(frozen=True)
class Step:
    text: str
    command: str = ""


def standing(report: Report) -> Standing:
    if not (found := report.verification):
        return "unverified" if report.verdict == "adapted" else "unchanged"
    if found.gain_low == found.gain_high == 0 and report.verdict == "unchanged":
        return "unchanged"
    by_decision: dict[str, Standing] = {"better": "confirmed", "worse": "refuted", "undecided": "undecided"}
    return by_decision[found.decision]


def next_steps(report: Report) -> list[Step]:
    """Commands with the paths as the user gave them, so they run from the same folder."""
    about, state = report.about, standing(report)

    def named(role: str) -> str:
        return role.upper() if about.get(role, IN_MEMORY) == IN_MEMORY else shlex.quote(about[role])

    def command(*words: str) -> str:
        return " ".join(filter(None, [about.get("method", "METHOD"), *words, about.get("options")]))

    out, target, suffix = named("out"), named("target"), about.get("sheet", "")
    better = shlex.quote(f"{about.get('out', 'model').rstrip('/')}-verified")
    if state == "confirmed":
        exported = about.get("exported", "model.onnx")
        return [
            Step("Use the model in this folder.", command("predict", out, "NEW_DATA", f"--out answers{suffix}")),
            Step("Or take it away, to run without this toolkit.", command("export", out, f"--out {exported}")),
        ]
    if state == "undecided" and report.verification and report.verification.more_labels:
        tested, against = named("tested"), f"--against {named('against')}" if "against" in about else ""
        sheets, more = (
            shlex.split(about.get("labels", IN_MEMORY).replace(IN_MEMORY, "SHEET")),
            f"cases-{report.verification.labels}{suffix}",
        )
        earlier = " ".join(f"--labels {shlex.quote(sheet)}" for sheet in sheets)
        count, later = f"--count {report.verification.more_labels}", f"--labels {more}" if suffix else ""
        return [
            Step("Choose more cases.", command("pick", tested, target, earlier, against, count, f"--out {more}")),
            Step(
                "Label them" + " beside the first ones" * (not suffix) + ", and measure again.",
                command("verify", tested, target, earlier, later, against, f"--out {out} --overwrite"),
            ),
        ]
    if state == "unverified":
        return [
            Step("Choose the cases to label.", command("pick", out, target, f"--out cases{suffix}")),
            Step(
                "Have them labelled. Then measure the gain, and keep the better model.",
                command("verify", out, target, f"--labels cases{suffix} --out {better}"),
            ),
        ]
    return [
        Step(
            "Keep this model. If it is not good enough here, label some cases, and give them to adapt as --labels.",
            command("pick", out, target, f"--purpose learn --out lessons{suffix}"),
        )
    ]
