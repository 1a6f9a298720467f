"""The verb. It loads nothing heavy until it is called."""

import re
from pathlib import Path

from da_core.storage.outputs import vacant

from da_bench.tracking.store import DEFAULT_FOLDER, Store

FILES = ("report.html", "report.md", "report.csv", "report.tex", "gains.png", "leaderboard.png")


def report(
    suite: str | None = None, /, *, results: Path = DEFAULT_FOLDER, out: Path | None = None, overwrite: bool = False
) -> str:
    """Write a suite's leaderboard and tables as HTML, Markdown, CSV and LaTeX, from each seed's newest run.

    Parameters
    ----------
    suite
        The suite's name or file. The one that logged a run last unless given.
    results
        The folder of the local store. MLFLOW_TRACKING_URI, if set, is used instead.
    out
        The folder to write in. reports/SUITE in --results unless given.
    overwrite
        Replace an earlier report in --out.
    """
    (store := Store(results)).require_runs()
    for file in FILES if out else ():
        vacant((out or Path()) / file, overwrite)

    from da_bench.report.formats import write
    from da_bench.report.reading import read_suite

    name, records, failed = read_suite(store, suite)
    folder = out or results / "reports" / re.sub(r"[^\w-]", "_", name)
    text = write(folder, name, records, failed)
    return f"{text}\nWritten to {folder}: {', '.join(FILES)}"
