"""A case's timing held against its goal, as a table row and as metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

from speed.cases import ALSO, LIMIT, OURS, Case, Timing

SHARE_OF_LIMIT = 0.85
HEADINGS = ("case", "work", "ours", "fastest peer", "ratio", "of the limit", "goal", "met", "memory, MB (peer's)")


@dataclass(frozen=True)
class Result:
    case: Case
    timing: Timing

    @property
    def peer(self) -> str | None:
        seconds = self.timing.seconds
        peers = [name for name in seconds if name not in (OURS, LIMIT) and not name.startswith(ALSO)]
        return min(peers, key=seconds.__getitem__, default=None)

    @property
    def metrics(self) -> dict[str, float]:
        seconds, megabytes = self.timing.seconds, self.timing.megabytes
        values = {"seconds": seconds[OURS]}
        if peer := self.peer:
            values |= {"peer_seconds": seconds[peer], "ratio": seconds[peer] / seconds[OURS]}
            values |= {"peak_megabytes": megabytes[OURS], "peer_peak_megabytes": megabytes[peer]}
        return values | ({"share_of_limit": seconds[LIMIT] / seconds[OURS]} if LIMIT in seconds else {})

    @property
    def goal(self) -> str:
        if self.case.seconds:
            return f"under {self.case.seconds:g} s"
        return f"{self.case.ratio:g}×" if self.case.ratio else f"{SHARE_OF_LIMIT:.0%} of the limit"

    @property
    def met(self) -> str:
        """The limit stands in for a ratio only if even the limit would not reach that ratio."""
        case, values = self.case, self.metrics
        if self.timing.disagreeing:
            return f"answers differ from {', '.join(self.timing.disagreeing)}"
        if case.seconds:
            return "yes" if values["seconds"] < case.seconds else "no"
        share = values.get("share_of_limit", 0)
        if not case.ratio:
            return "yes" if share >= SHARE_OF_LIMIT else "no"
        if values["ratio"] >= case.ratio:
            return "yes"
        return "at the limit" if share >= SHARE_OF_LIMIT and values["ratio"] / share < case.ratio else "no"

    @property
    def cells(self) -> tuple[str, ...]:
        values, peer, seconds = self.metrics, self.peer, self.timing.seconds
        also = [f" ({seconds[n] / seconds[OURS]:.2f}× {n.removeprefix(ALSO)})" for n in seconds if n.startswith(ALSO)]
        is_weighed = values.get("peak_megabytes", 0) >= 1  # whole commands are processes of their own
        return (
            f"`{self.case.name}`",
            self.case.work,
            _time(values["seconds"]),
            f"{peer}, {_time(values['peer_seconds'])}" if peer else "",
            f"{values['ratio']:.2f}×{''.join(also)}" if peer else "",
            f"{values['share_of_limit']:.0%}" if "share_of_limit" in values else "",
            self.goal,
            self.met,
            f"{values['peak_megabytes']:.0f} ({values['peer_peak_megabytes']:.0f})" if is_weighed else "",
        )


def markdown(results: Sequence[Result]) -> str:
    rows = [HEADINGS, ("---",) * len(HEADINGS), *(result.cells for result in results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.1f} ms"
