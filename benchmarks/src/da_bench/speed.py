"""`da-bench speed`. Its cases are no part of the package, so it runs only in a checkout."""

import sys
from importlib import import_module
from pathlib import Path

from da_core import InputError

from da_bench.tracking.store import DEFAULT_FOLDER

BENCHMARKS = Path(__file__).parents[2]


def speed(*cases: str, small: bool = False, results: Path = DEFAULT_FOLDER) -> int:
    """Time each package against its peers, and print a Markdown table. Ends with status 1 if answers differ.

    Parameters
    ----------
    cases
        The cases to run, by name or by its start, such as olva. Without any, all run: some minutes on two cores.
    small
        Use tiny inputs, only to check that the answers agree.
    results
        The folder of the local store. MLFLOW_TRACKING_URI, if set, is used instead.
    """
    if not (BENCHMARKS / "speed" / "cases.py").is_file():
        raise InputError("The speed cases lie in the repository. Clone it, and run `uv run da-bench speed` there.")
    sys.path.insert(0, str(BENCHMARKS))
    return import_module("speed.command").run(cases, small, results)
