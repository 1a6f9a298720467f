"""Rivals, families, sweeps, label budgets, and the leaderboard that compares them."""

import csv
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from da_bench.commands import main
from da_bench.datasets.classes.subsets import write_subset
from da_bench.records import Name, Record
from da_bench.report.leaderboard import boards
from da_bench.report.sweeps import sweep_tables
from da_bench.report.table import tables
from da_bench.rivals import deep, losses, skada
from da_bench.run.plan import runs_of
from da_bench.selection import information
from da_bench.suites import load_suite
from da_core import Options
from da_core.data.samples import read_labelled
from PIL import Image
from scipy import stats

pytestmark = pytest.mark.filterwarnings("ignore::Warning:(mlflow|sqlalchemy|alembic|pydantic).*")


def record(task, method, gain, recipe="default", seed=0, before=50, **tags):
    metrics = {"source_only": before, "adapted": before + gain, "gain": gain, "wall_seconds": 2}
    return Record(Name("d", task, method, recipe), seed, {"metric": "accuracy", "verdict": "adapted"} | tags, metrics)


def test_a_leaderboard_worked_by_hand():
    gains = {"ours": [5, 6, 7, 8, 9, 1], "theirs": [4, 4, -4, 4, -10, 1]}
    records = [record(f"s→{n}", method, gain) for method, row in gains.items() for n, gain in enumerate(row)]
    records += [
        record("s→s+long-tailed", "ours", 0),
        record("s→s+long-tailed", "theirs", -20),
        record("s→0", "ours", 99, "tried once"),
    ]
    (board,) = boards(records)
    ours, theirs = board.table().rows
    # Six gains of one sign have the chance 2 / 2⁶, and five of them with a tie 2 / 2⁵.
    assert ours[2:] == ["0.0%", "+1.0", "+0.0", "1.08", "0.031", "theirs default", "+6.2", "0.062", "2.0", "0"]
    assert theirs[2:6] == ["33.3%", "-10.0", "-20.0", "1.92"]
    assert board.intervals[0] == pytest.approx(tuple(stats.ttest_1samp(gains["ours"], 0).confidence_interval()))
    assert board.table().title == "Leaderboard: accuracy, on 6 tasks of d"
    (board,) = boards([record("s→0", "ours", 5, before=40), *records[1:]])
    assert "different source models" in board.table().title


def test_a_task_that_a_rival_failed_still_shows_our_harm():
    records = [record(f"{n}→t", "ours", gain) for n, gain in enumerate([5, 5, 5, -20, -20])]
    (board,) = boards(records + [record(f"{n}→t", "theirs", 5) for n in range(3)])
    assert [[*row[:3], row[-1]] for row in board.table().rows] == [
        ["theirs default", "+3.0", "0.0%", "2"],
        ["ours default", "-5.0", "40.0%", "0"],
    ]


def test_a_sweep_enters_by_its_rule_and_not_by_its_best_point():
    def point(task, rate, gain, score):
        run = record(
            task, "m", gain, f"default (rate={rate})", swept="default", point=f"rate={rate}", rule="confidence"
        )
        return replace(run, metrics=run.metrics | {"rule/confidence": score})

    records = [point(f"s→{task}", *values) for task in "abc" for values in ((1, 2, 0.9), (2, 8, 0.7))]
    (table,), (board,) = sweep_tables(records), boards(records)
    assert table.rows[0] == ["s→a", "0", "rate=1", "52.0", "rate=2", "58.0"]
    assert (board.names, board.gains.mean(), board.seconds.mean()) == (["m default (by confidence)"], 2, 4)


def test_the_oracle_is_never_below_a_recipe_that_ran_fewer_seeds():
    (table,) = tables([record("a", "m", 1), record("a", "m", 1, seed=1, before=10), record("a", "m", 5, "bold")])
    assert table.rows[0][-1] == "55.0"


def test_lists_span_a_grid_unless_the_setting_is_a_list(tmp_path):
    (file := tmp_path / "s.toml").write_text(
        '[[benchmarks]]\ndataset = "p"\nlayout = "phantom"\ntasks = [["mr", "ct"]]\nmethod = "olva"\n'
        'recipes = ["default", "paper"]\nsettings = { structures.wall = [1, 2], slicing.size = [64, 96] }\n'
        "recipe_settings.default.adaptation.steps = [5, 7]"
    )
    runs = {run.name.recipe: run for run in runs_of(load_suite(str(file)))}
    assert len(runs) == 4 + 2
    wanted = {"structures": {"wall": [1, 2]}, "slicing": {"size": 96}, "adaptation": {"steps": 7}}
    assert runs["default (adaptation.steps=7, slicing.size=96)"].own.settings == wanted
    assert {
        (run.plain.settings["adaptation"]["steps"], run.plain.settings["slicing"]["size"]) for run in runs.values()
    } == {(5, 64)}


def test_sweeps_and_label_budgets_reach_the_report_through_one_light_worker(bench, capsys):
    bench.module.write_text(bench.module.read_text().replace("{text}\\n", "{os.getpid()}\\n"))
    bench.suite(
        'layout = "classes"\npath = "data"\ntasks = [["home", "away"]]\nceiling = false\nneeds.light = true\n'
        "settings.bias = [0, 1]\nlabels = [0, 10]"
    )
    assert bench.run("--data", ".", "--jobs", "1") == 0
    (worker,) = set(bench.calls())
    assert int(worker) != os.getpid()
    runs = {run.data.tags["recipe"]: run.data for run in bench.runs()}
    assert runs["default (bias=1) + 10 labels"].metrics["adapted"] % 2 == 0  # scored on the other fifty
    assert runs["default (bias=0)"].metrics["rule/information"] == pytest.approx(np.log(2), abs=0.01)
    assert main(["report"]) == 0
    assert "Mean gain by target labels" in capsys.readouterr().out
    assert "Sweep of toy default" in Path("da-bench-results/reports/mine/report.html").read_text("utf-8")

    Path("mine.toml").write_text(
        Path("mine.toml").read_text().replace("bias = [0, 1]", 'bias = [0, 2]\nrule = "confidence"')
    )
    assert (bench.run("--data", ".", "--labels", "0"), main(["report"])) == (0, 0)
    table = capsys.readouterr().out.partition("## blobs: accuracy\n")[2].partition("##")[0]
    assert ("bias=2" in table, "bias=1" in table) == (True, False)


def test_a_subset_keeps_the_names_of_its_columns(tmp_path):
    pd.DataFrame({"weight": [1.5, 2, 3], "age": [20.0, 30, 40], "label": list("aba")}).to_parquet(
        file := tmp_path / "all.parquet"
    )
    part = read_labelled(write_subset(whole := read_labelled(file), np.array([1, 2]), tmp_path / "part"))
    assert (part.inputs.columns, part.inputs.items.tolist()) == (whole.inputs.columns, whole.inputs.items[1:].tolist())


def test_a_light_step_that_crashes_fails_alone(bench):
    bench.suite('recipes = ["crashes", "raises", "default"]\nneeds.light = true')
    assert bench.run("--jobs", "1") == 1
    assert sorted(run.info.status for run in bench.runs()) == ["FAILED", "FAILED", "FINISHED"]


def test_the_wide_suite_finds_its_families_and_every_rival_starts_from_one_model(bench, capsys):
    random, y = np.random.default_rng(0), np.arange(240) % 2
    for family, domain, offset in (("a", "near", 0), ("a", "far", 2), ("b", "near", 0), ("b", "far", 1)):
        Path("features", family).mkdir(parents=True, exist_ok=True)
        np.savez(f"features/{family}/{domain}", x=random.normal(size=(240, 6)) + 2 * y[:, None] + offset, y=y)
    assert main(["run", "wide", "--data", ".", "--only", "a"]) == 0
    assert main(["report", "wide"]) == 0
    with Path("da-bench-results/reports/wide/report.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["task"] for row in rows} == {"far→far"} | {
        f"{a}→{b}{tail}" for a, b in (("far", "near"), ("near", "far")) for tail in ("", "+long-tailed")
    }
    assert len({(row["task"], row["source_only"]) for row in rows}) == 5
    assert all(float(row["gain"]) > 20 for row in rows if row["task"] == "near→far")
    assert "## Leaderboard: accuracy, on 4 tasks of a\n" in capsys.readouterr().out


@pytest.mark.parametrize("recipe", ["coral", "linear-transport", "subspace", "exact-transport"])
def test_the_adapter_answers_as_skadas_own_pipeline(recipe):
    import skada as library
    from da_core.models.logistic import fit_logistic

    random, y = np.random.default_rng(0), np.arange(150) % 3
    x, target = random.normal(size=(3, 8))[y] + random.normal(size=(2, 150, 8))
    x, target = (x / x.std(0).mean()).astype("f4"), (2 * target + 1).astype("f4")
    choice = {"n_components": 4} if recipe == "subspace" else {}
    report = skada.adapt((x, y), target, options=Options(recipe=recipe, settings={"choices": [choice]}))
    adapter, domains = getattr(library, report.chosen)(**choice), np.repeat([1, -1], 150)
    moved = adapter.fit_transform(np.vstack([x, target]).astype(float), np.r_[y, [-1] * 150], sample_domain=domains)
    expected = fit_logistic(moved[:150], y, 3, 0.1)(moved[150:])
    np.testing.assert_allclose(skada.predict(report.predictor, target).scores, expected, atol=0.02)


@pytest.mark.parametrize("recipe", ["adabn", "tent", "shot", "dann", "deep-coral"])
def test_a_deep_rival_tunes_just_its_own_part_of_the_source_model(recipe, tiny_encoder, tmp_path):
    random, y = np.random.default_rng(0), np.arange(16) % 2
    source, target = (random.normal(60 + 80 * y[:, None, None, None] + shift, 9, (16, 32, 32, 3)) for shift in (0, 50))
    for site, images in (("old", source), ("new", target)):
        for row, image in enumerate(images):
            (folder := tmp_path / site / str(y[row])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.astype("u1")).save(folder / f"{row}.png")
    options = Options(recipe=recipe, settings={"encoder": {"name": str(tiny_encoder), "size": 32}, "epochs": 2})
    tuned = deep.adapt(tmp_path / "old", tmp_path / "new", tmp_path / "model", options=options).predictor
    start = tuned.base.encoder.backbone().state_dict()

    def moved(name):
        return not np.array_equal(tuned.weights[f"encoder.{name}"], start[name])

    assert (moved("bn1.running_mean"), moved("bn1.weight")) == (True, recipe != "adabn")
    assert moved("layer1.0.conv1.weight") == (recipe not in ("adabn", "tent"))
    assert np.array_equal(tuned.weights["head.weight"], tuned.base.head.weights.T) == (
        recipe not in ("dann", "deep-coral")
    )
    assert np.allclose(*(deep.predict(model, tmp_path / "new").scores for model in (tuned, tmp_path / "model")))


def test_the_rivals_losses_are_their_equations():
    torch.manual_seed(0)
    (a, b), judge = torch.randn(2, 9, 4, requires_grad=True), torch.nn.Linear(4, 1)
    covariances = [np.cov(rows.detach().numpy().T) for rows in (a, b)]
    assert losses.coral(a, b).item() == pytest.approx(np.sum(np.subtract(*covariances) ** 2) / (4 * 4**2))
    plain = -(judge(a).sigmoid().log().mean() + (1 - judge(b).sigmoid()).log().mean()) / 2
    ours, theirs = (
        torch.autograd.grad(loss, [a, judge.weight]) for loss in (losses.adversarial(judge, a, b, 0.3), plain)
    )
    torch.testing.assert_close(ours, (-0.3 * theirs[0], theirs[1]))
    features, answers = torch.tensor([[9.0, 0], [8, 1], [0, 9], [1, 8]]), torch.tensor([0.9, 0.4, 0.1, 0.2])
    assert losses.centroid_labels(features, torch.stack([answers, 1 - answers], 1)).tolist() == [0, 0, 1, 1]
    assert [information(np.array(p)) for p in ([[1, 0], [0, 1]], [[1, 0], [1, 0]])] == pytest.approx([np.log(2), 0])
