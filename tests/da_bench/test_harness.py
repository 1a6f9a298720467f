import numpy as np
import pandas as pd
import pytest
from da_bench import datasets
from da_bench.commands import main
from da_bench.datasets import Request, builder
from da_bench.methods import method_names
from da_bench.suites import load_suite
from da_bench.tracking.store import Store
from da_core.data.samples import read_labelled

# MLflow's own dependencies warn about each other.
pytestmark = pytest.mark.filterwarnings("ignore::Warning:(mlflow|sqlalchemy|alembic|pydantic).*")

SUITE = """
[[benchmarks]]
dataset = "blobs"
layout = "classes"
path = "blobs"
tasks = [["home", "away"]]
method = "fomo-shift"
recipes = ["default", "paper"]
recipe_settings.default.head.pooling = "attention"  # which these data are not for
baseline = "mean"
recipe_settings.paper.adapter = { steps = 60, batch = 32, learning_rate = 0.02 }
seeds = [3]
"""


@pytest.fixture
def blobs(tmp_path):
    (tmp_path / "blobs").mkdir()
    y, random = np.arange(120) % 2, np.random.default_rng(0)
    for name, offset in (("home", 0), ("away", 2)):
        x = random.normal(size=(120, 8)) + 2 * y[:, None] + offset
        np.savez(tmp_path / "blobs" / name, x=x, y=y, group=np.arange(120) // 4)
    return tmp_path / "blobs"


def test_each_run_is_logged_and_a_failure_stops_no_other(blobs, tmp_path, monkeypatch, capsys):
    from mlflow import MlflowClient
    from mlflow.artifacts import load_dict
    from mlflow.pyfunc import load_model
    from mlflow.telemetry import get_telemetry_client

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/chosen.db")
    (tmp_path / "mine.toml").write_text(SUITE)
    assert main(["run", "mine.toml", "--data", "."]) == 1
    assert "da-bench ui" in capsys.readouterr().out
    assert get_telemetry_client() is None

    client = MlflowClient(f"sqlite:///{tmp_path}/chosen.db")
    runs = client.search_runs([client.get_experiment_by_name("mine").experiment_id])
    failed, run = sorted(runs, key=lambda run: run.info.status)
    assert (failed.info.status, [file.path for file in client.list_artifacts(failed.info.run_id)]) == (
        "FAILED",
        ["log.txt"],
    )
    tags = {
        "suite": "mine",
        "dataset": "blobs",
        "task": "home→away",
        "method": "fomo-shift",
        "recipe": "paper",
        "seed": "3",
    }
    assert (tags | {"verdict": "adapted", "version.numpy": np.__version__}).items() <= run.data.tags.items()
    assert run.data.params["adapter.steps"] == "60"
    metrics = run.data.metrics
    assert 0 < metrics["gain_low"] < metrics["gain"] < metrics["gain_high"]
    assert metrics["gain"] == pytest.approx(metrics["adapted"] - metrics["source_only"], abs=1e-3)
    assert metrics["supervised"] > 95
    assert min(metrics["wall_seconds"], metrics["peak_memory_mb"]) > 0
    curve = load_dict(f"{run.info.artifact_uri}/report.json")["curves"]["adapter/mmd2"]
    history = client.get_metric_history(run.info.run_id, "curve/adapter/mmd2")
    assert sorted([point.step, point.value] for point in history) == curve
    assert curve[-1][0] == 59
    listed = {file.path for file in client.list_artifacts(run.info.run_id)}
    assert listed >= {"report.html", "report.json", "figures", "model"}
    assert client.list_artifacts(run.info.run_id, "figures")[-1].path.endswith("-training.png")

    model, away = load_model(f"runs:/{run.info.run_id}/model"), np.load(blobs / "away.npz")
    for given in (away["x"], pd.DataFrame(away["x"]), blobs / "away.npz"):
        labels = model.predict(given)["label"]
        assert 100 * np.mean(labels == away["y"].astype(str)) == pytest.approx(metrics["adapted"])


def test_the_ceiling_never_scores_a_patient_that_it_trained_on(blobs, tmp_path):
    files = builder("classes")(Request(blobs, "home", "away", {}, tmp_path))
    folds = [[set(read_labelled(path).groups) for path in pair] for pair in files.supervised]
    assert not any(trained & held_out for trained, held_out in folds)
    assert sum(len(held_out) for _, held_out in folds) == 30


@pytest.mark.parametrize("name", ["quick", "real"])
def test_every_method_is_in_the_quick_and_real_suites(name):
    benchmarks = load_suite(name).benchmarks
    assert {item.method for item in benchmarks} == set(method_names()) - {"skada"} - (
        {"deep"} if name == "quick" else set()
    )
    assert all(callable(builder(item.layout)) for item in benchmarks)


def test_the_digits_are_whole(tmp_path):
    files = builder("digits")(Request(tmp_path, "mnist", "optdigits", {}, tmp_path))
    assert [read_labelled(path).inputs.items.shape for path in (files.source, files.target)] == [(5000, 64), (1797, 64)]


@pytest.mark.parametrize(
    ("words", "cause"), [("run real", "--data"), ("run nonsense", "The suites are"), ("ui", "no runs")]
)
def test_mistakes_end_with_status_2_before_a_store_is_made(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("uri", ["https://example.org", "postgresql://db/runs", "databricks"])
def test_pictures_stay_off_remote_stores(tmp_path, monkeypatch, uri):
    assert Store(tmp_path).is_local
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert not Store(tmp_path).is_local


@pytest.mark.parametrize(("folder", "cause"), [("why?", "'?'"), ("my%20runs", "'%20'"), ("100%", "holds no runs")])
def test_no_database_is_made_outside_a_results_folder_with_an_odd_name(tmp_path, capsys, folder, cause):
    assert main(["report", "--results", str(tmp_path / folder)]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_loaded_model_gives_class_names_as_they_were_written(tmp_path):
    from da_bench.methods import load_method
    from da_bench.pyfunc import Predictor

    x, y = np.eye(2).repeat(10, axis=0), np.repeat(["+ve", "-ve"], 10)
    np.savez(tmp_path / "home", x=x, y=y)
    (method := load_method("fomo-shift")).train(tmp_path / "home.npz", tmp_path / "model")
    assert Predictor(method, tmp_path / "model").predict(x)["label"].tolist() == y.tolist()


@pytest.mark.parametrize("verb", ["check", "run"])
@pytest.mark.parametrize(
    ("suite", "cause"),
    [
        (SUITE.replace("recipe_settings.paper", "recipe_settings.papr"), "recipe_settings.papr is for none"),
        (SUITE.replace('path = "blobs"', ""), "classes needs a `path`"),
        (
            SUITE.replace('path = "blobs"', 'options = { split = "office", noise = "P20" }').replace(
                "classes", "noisy"
            ),
            "classes needs a `path`",
        ),
        (SUITE.replace('"mean"', '"maen"'), "no recipe 'maen'"),
        (SUITE.replace('"paper"]', '"paper", "corl"]'), "no recipe 'corl'"),
        (SUITE.replace("steps = 60", "step = [60, 70]"), "adapter.step: no such setting"),
        (SUITE.replace("classes", "clases"), "no layout 'clases'"),
        (SUITE.replace("classes", "patients"), "needs options.source and options.target"),
        (SUITE.replace("classes", "fog") + "options.image = 5", "no option 'image'. It has: images"),
        (SUITE + SUITE + "ceiling = false", "Two blocks"),
        ('[[benchmarks]]\nsource = "a"\ntaget = "b"', "both `source` and `target`"),
    ],
    ids=lambda text: "" if "\n" in text else text,
)
def test_slips_in_a_suite_file_are_refused_before_any_work(blobs, tmp_path, monkeypatch, capsys, verb, suite, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text(suite)
    assert main([verb, "mine.toml", "--data", "."]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "da-bench-results").exists()


def test_check_finds_a_wrong_domain_of_a_built_in_data_set(tmp_path, capsys):
    (suite := tmp_path / "mine.toml").write_text(SUITE.replace("classes", "digits").replace('path = "blobs"', ""))
    assert main(["check", str(suite)]) == 2
    assert "no domain 'home'" in capsys.readouterr().out


def test_every_layout_has_its_module():
    assert all(callable(builder(name)) for name in datasets.LAYOUTS)


@pytest.mark.parametrize("code", ["SOURCE_FREE = False", "from da_core.models import StoredModel"])
def test_a_plug_in_of_the_old_kind_is_pointed_to_the_changelog(install, blobs, capsys, code):
    install("old", "old_method", code)
    assert main(["run", "--method", "old", "--source", "blobs/home.npz", "--target", "blobs/away.npz"]) == 2
    assert "changelog" in capsys.readouterr().err
