"""Opening the MLflow store, and reading runs from it."""

import json
import logging
import sqlite3
import tempfile
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from da_core import InputError
from da_core.storage.outputs import staged
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList

from da_bench.records import Name, Record
from da_bench.tracking.store import Store, without_passwords

PARENT = "mlflow.parentRunId"
# When a finished run was last asked for, if its task had other runs by then. In milliseconds, as MLflow's own times.
ASKED = "asked_again"
DRAWS = "draws.json"


def connect(store: Store) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    if store.database and not store.database.exists():
        # MLflow builds a database in many steps, and cannot open one that was left half built.
        with staged(store.database) as scratch:
            MlflowClient(f"sqlite:///{scratch.as_posix()}").search_experiments()
    try:
        client = MlflowClient(store.uri)
    except (MlflowException, ImportError) as error:  # no server is asked yet, so waiting would not help
        raise InputError(without_passwords(f"MLflow refuses the store {store.uri}. {error}")) from error
    if store.database and store.database.resolve().parent == store.artifacts.parent:
        try:
            _follow_move(store.database, store.artifacts)
        except sqlite3.Error as error:
            raise InputError(f"{store.database} cannot be updated ({error}). Use a copy that you may write.") from error
    return client


def _follow_move(database: Path, artifacts: Path) -> None:
    """MLflow keeps the absolute address of all artifacts, and has no call to change it once their folder has moved."""
    here = artifacts.as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        ask = connection.execute
        elsewhere = "artifact_location LIKE 'file:%/artifacts' AND artifact_location != ?"
        found = ask(f"SELECT experiment_id, artifact_location FROM experiments WHERE {elsewhere}", [here])
        for number, old in found.fetchall():
            runs = ask("SELECT run_uuid FROM runs WHERE experiment_id = ?", [number]).fetchall()
            if not runs or any((artifacts / run).is_dir() for (run,) in runs):
                ask("UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", [here, number])
                moved = "artifact_uri = replace(artifact_uri, ?, ?)"
                ask(f"UPDATE runs SET {moved} WHERE experiment_id = ?", [old, here, number])


def search(client: MlflowClient, experiment: str, finished: bool = False, **tags: str) -> list[Run]:
    """All runs with these tags, which must be hashes or our own words: a filter has no way to quote users' text."""
    terms = [f"tags.`{name}` = '{value}'" for name, value in tags.items()]
    query = " and ".join(terms + ["attributes.status = 'FINISHED'"] * finished)
    return _all_pages(partial(client.search_runs, [experiment], query))


def experiments(client: MlflowClient) -> list[Experiment]:
    return _all_pages(client.search_experiments)


def _all_pages[T](fetch: Callable[..., PagedList[T]]) -> list[T]:
    found = list(page := fetch())
    while page.token:
        found += (page := fetch(page_token=page.token))
    return found


def newest(runs: Iterable[Run]) -> list[Run]:
    """One for each task, recipe and seed. Seeds may differ in their code, but not in their settings or data."""
    setups: dict[Name, str | None] = {}
    sweeps: dict[object, str] = {}
    chosen: dict[tuple[Name, int], Run] = {}
    for run in sorted(runs, key=lambda run: int(run.data.tags.get(ASKED, run.info.end_time)), reverse=True):
        record = record_of(run)
        swept = *record.name[:3], record.tags.get("swept"), record.labels
        if (sweep := record.tags.get("sweep")) and sweeps.setdefault(swept, sweep) != sweep:
            continue  # its grid or rule has changed since
        if setups.setdefault(record.name, record.tags.get("setup")) == record.tags.get("setup"):
            chosen.setdefault((record.name, record.seed), run)
    return [chosen[key] for key in sorted(chosen)]


def record_of(run: Run, client: MlflowClient | None = None) -> Record:
    """With a `client`, the record has its bootstrap draws too."""
    tags, draws = run.data.tags, []
    if client and "identity" in tags and "gain" in run.data.metrics:
        with tempfile.TemporaryDirectory() as folder:
            draws = json.loads(Path(client.download_artifacts(run.info.run_id, DRAWS, folder)).read_bytes())
    return Record(Name(*(tags[field] for field in Name._fields)), int(tags["seed"]), tags, run.data.metrics, draws)
