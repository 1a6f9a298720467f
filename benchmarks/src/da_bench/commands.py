"""The `da-bench` command."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from da_core import InputError, cli

from da_bench.check import check
from da_bench.report.command import report
from da_bench.speed import speed
from da_bench.tracking.store import DEFAULT_FOLDER, Store
from da_bench.ui import ui


def run(
    suite: str | None = None,
    /,
    *,
    data: Path | None = None,
    only: list[str] | None = None,
    source: Path | None = None,
    target: Path | None = None,
    test: Path | None = None,
    method: str | None = None,
    config: Path | None = None,
    recipe: list[str] | None = None,
    seed: list[int] | None = None,
    labels: list[int] | None = None,
    results: Path = DEFAULT_FOLDER,
    device: str = "auto",
    jobs: int | None = None,
    ray_address: str | None = None,
    minutes: float | None = None,
    upload_reports: bool = False,
) -> int:
    """Run a suite, or a task of your own, and log it to MLflow. What has finished before is not run again.

    Ends with status 1 if a run failed or could not be logged.

    Parameters
    ----------
    suite
        A name from `da-bench list`, or a TOML file. quick unless given.
    data
        The folder that holds the suite's data sets.
    only
        Run just this method or data set. Repeat it to narrow further.
    source
        Instead of a suite: your labelled source data, or a source-free method's model folder.
    target
        With --source: data from the new site. If it has labels, they are used to score, and for nothing else.
    test
        With --source: labelled data from the new site, to score on instead of the target.
    method
        With --source: the method to run.
    config
        With --source: a TOML file of the method's settings.
    recipe
        Run this recipe instead of the suite's. Repeat it for more.
    seed
        Run this seed instead of the suite's. Repeat it for more.
    labels
        Learn from this many target labels, and score on the other samples. Repeat it for more budgets.
    results
        The folder of the work done, and of the local store. MLFLOW_TRACKING_URI, if set, is the store instead.
    device
        auto, cpu, cuda, cuda:N or mps.
    jobs
        How many steps run at once. Unless given: one; for light steps, one a core; on a cluster, all that fit.
    ray_address
        The Ray cluster to run on, as HOST:PORT. Its nodes must see --data and --results at the same paths.
    minutes
        Stop a step that takes longer, and mark its run as failed.
    upload_reports
        Send reports and figures, which may show your images, to a remote store too.
    """
    own = {"source": source, "target": target, "test": test, "method": method, "config": config}
    if any(own.values()) and (suite or not (source and target and method)):
        raise InputError("A task of your own takes --source, --target and --method, and no suite. Or use --only.")
    if jobs is not None and jobs < 1:
        raise InputError("--jobs must be 1 or more.")
    from da_bench.suites import load_suite, own_suite

    chosen = own_suite(own) if source else load_suite(suite or "quick", data, only or ())
    limit = None if minutes is None else {"minutes": minutes}
    chosen = chosen.narrowed(only or []).changed(recipes=recipe, seeds=seed, labels=labels, needs=limit)

    from da_bench.run import plan

    plan.check(chosen, data)

    from da_bench.run.session import run_suite

    status = run_suite(chosen, data, Store(results), device, jobs, ray_address, upload_reports)
    launcher = "uv run " if "UV_RUN_RECURSION_DEPTH" in os.environ else ""
    where = "" if results == DEFAULT_FOLDER else f" --results {shlex.quote(str(results))}"
    print(f"Compare the runs in a browser: {launcher}da-bench ui{where}")
    print(f"Write the table for a paper: {launcher}da-bench report {shlex.quote(chosen.name)}{where}")
    return status


def list_() -> str:
    """List the embedded suites and the installed methods."""
    from da_bench.methods import method_names
    from da_bench.suites import embedded_suites, suite_file

    lines = []
    for _, suite in map(suite_file, embedded_suites()):
        lines.append(f"{suite['name']}: {suite['description']}")
        for item in suite["benchmarks"]:
            recipes, seeds = item.get("recipes", ["default"]), item.get("seeds", [0])
            runs = f"{len(item['tasks']) * len(recipes) * len(seeds)} runs " if "tasks" in item else ""
            lines.append(f"  {item['method']} on {item.get('dataset', 'every family')}: {runs}({', '.join(recipes)})")
    return "\n".join([*lines, f"methods: {', '.join(method_names())}"])


def main(words: Sequence[str] | None = None) -> int:
    return cli.run(
        "da-bench",
        "Run adaptation methods on cross-domain tasks, and compare them.",
        [run, check, list_, ui, report, speed],
        words,
    )
