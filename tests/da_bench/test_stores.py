"""What a store is sent, and stores that do not work."""

import json
from pathlib import Path

import pytest
from da_bench.commands import main
from da_bench.tracking import outbox
from da_bench.tracking.artifacts import may_hold_samples
from da_bench.tracking.reading import connect, experiments
from da_bench.tracking.store import Store
from mlflow import MlflowClient, MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

pytestmark = pytest.mark.filterwarnings("ignore::Warning:(mlflow|sqlalchemy|alembic|pydantic).*")


@pytest.mark.parametrize("words", [[], ["--upload-reports"]])
def test_a_model_with_samples_stays_here_even_if_the_run_had_to_wait(bench, monkeypatch, words):
    sent = []

    def receive(client, run, folder):
        sent.append({file.name for file in Path(folder).rglob("*.*")})
        if len(sent) == 1:
            raise MlflowException("down")

    # The database is local, but its files go to a bucket, for which `receive` stands in.
    connect(Store(Path("da-bench-results"))).create_experiment("mine", "s3://bucket/runs")
    monkeypatch.setattr(MlflowClient, "log_artifacts", receive)
    monkeypatch.setattr(outbox, "PAUSE_SECONDS", 0)
    bench.suite('recipes = ["remembers"]')
    assert bench.run(*words) == 0
    assert sent == [{"report.json", "draws.json", "log.txt", *(["report.html"] if words else [])}] * 2
    (run,) = bench.runs()
    assert Path(run.data.tags["local_model"], "data/weights.safetensors").is_file()


def test_a_local_store_gets_a_model_with_samples(bench):
    bench.suite('recipes = ["remembers"]')
    assert bench.run() == 0
    assert len(list(Path("da-bench-results/artifacts").glob("*/*/model/data/weights.safetensors"))) == 1


@pytest.mark.parametrize(
    ("descriptions", "may"),
    [
        ({".": {"format_version": 2}}, False),
        ({".": {"format_version": 2, "holds_samples": True}}, True),
        ({".": {"format_version": 2}, "source": {"format_version": 2, "holds_samples": True}}, True),
        ({".": {"format_version": 1}}, True),
        ({}, True),
    ],
)
def test_a_model_that_cannot_say_counts_as_holding_samples(tmp_path, descriptions, may):
    for folder, details in descriptions.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "model.json").write_text(json.dumps(details))
    assert may_hold_samples(tmp_path) == may


@pytest.mark.parametrize("uri", ["file:{}/mlruns", "{}/mlruns", "nonsense://me:secret@{}"])
def test_a_store_that_mlflow_refuses_is_an_error_before_any_work(bench, monkeypatch, capsys, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(bench.folder))
    bench.suite("")
    assert (bench.run(), main(["report"]), main(["ui"]), bench.calls()) == (2, 2, 2, [])
    said = capsys.readouterr().err
    assert (said.count("MLflow refuses the store"), "secret" in said) == (3, False)


def test_wrong_credentials_are_no_outage(bench, monkeypatch, capsys):
    def refuse(*_):
        raise MlflowException("no", PERMISSION_DENIED)

    monkeypatch.setattr(MlflowClient, "get_experiment_by_name", refuse)
    bench.suite("")
    assert (bench.run(), bench.calls()) == (2, [])
    assert "credentials" in capsys.readouterr().err


def test_experiments_are_read_past_the_first_page(bench, monkeypatch):
    client, search = connect(Store(Path("da-bench-results"))), MlflowClient.search_experiments
    for name in "abcd":
        client.create_experiment(name)
    monkeypatch.setattr(MlflowClient, "search_experiments", lambda self, **rest: search(self, max_results=2, **rest))
    assert sorted(item.name for item in experiments(client)) == ["Default", *"abcd"]
