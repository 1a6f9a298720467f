"""Choosing the runs that a report shows."""

from collections.abc import Sequence
from pathlib import Path

from da_core import InputError
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException

from da_bench.records import Record
from da_bench.suites import suite_file
from da_bench.tracking.reading import connect, experiments, newest, record_of, search
from da_bench.tracking.store import Store, without_passwords


def read_suite(store: Store, suite: str | None) -> tuple[str, list[Record], list[Record]]:
    """The suite's name, its newest finished runs, and the failed runs that no later one has mended."""
    try:
        experiment = _experiment(client := connect(store), suite)
        runs = search(client, experiment.experiment_id, kind="seed")
        _tell_apart(runs)
        records = [record_of(run, client) for run in newest(run for run in runs if run.info.status == "FINISHED")]
    except MlflowException as error:
        raise InputError(f"The store cannot be read. {without_passwords(error.message)[:300]}") from error
    if not records:
        raise InputError(f"The suite {experiment.name} has no finished run. Start with `da-bench run`.")
    return experiment.name, records, [r for r in map(record_of, runs) if r.failure]


def _tell_apart(runs: Sequence[Run]) -> None:
    """Tasks of the user's own in `a/data` and `b/data` have one name. Where both ran, each gets its whole path."""
    folders: dict[str, set[str]] = {}
    for tags in (own := [run.data.tags for run in runs if "folder" in run.data.tags]):
        folders.setdefault(tags["dataset"], set()).add(tags["folder"])
    for tags in own:
        if len(folders[tags["dataset"]]) > 1:
            tags["dataset"] += f" in {tags['folder']}"


def _experiment(client: MlflowClient, suite: str | None) -> Experiment:
    if suite:
        name = str(suite_file(suite)[1]["name"]) if suite.endswith(".toml") and Path(suite).is_file() else suite
        if (found := client.get_experiment_by_name(name)) and found.lifecycle_stage == "active":
            return found
        known = ", ".join([item.name for item in experiments(client) if item.name != "Default"][:20])
        raise InputError(f"The store has no suite {name!r}. It has: {known}.")
    everywhere = [item.experiment_id for item in experiments(client)]
    query = "tags.suite != '' and tags.recipe != '' and attributes.status = 'FINISHED'"
    if not (last := client.search_runs(everywhere, query, max_results=1, order_by=["attributes.end_time DESC"])):
        raise InputError("The store holds no finished run. Start with `da-bench run`.")
    return client.get_experiment(last[0].info.experiment_id)
