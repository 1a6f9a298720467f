import csv
import re
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from da_bench.commands import main
from da_bench.records import Name, Record, mean_over_tasks
from da_bench.report.formats import write
from da_bench.report.table import cautions, tables

pytestmark = pytest.mark.filterwarnings("ignore::Warning:(mlflow|sqlalchemy|alembic|pydantic).*")


def record(task, recipe, seed, before, after, spread=2, dataset="d"):
    """Its bootstrap draws are even between gain ± spread, so their 95% interval is gain ± 0.95 spread."""
    gain = after - before
    metrics = {"source_only": before, "adapted": after, "gain": gain, "wall_seconds": 10 + 2 * seed}
    metrics |= {"gain_low": gain - 0.95 * spread, "gain_high": gain + 0.95 * spread}
    tags = {"metric": "accuracy", "verdict": "adapted" if gain else "unchanged"}
    return Record(
        Name(dataset, task, "m", recipe), seed, tags, metrics, (gain + np.linspace(-1, 1, 41) * spread).tolist()
    )


@pytest.mark.parametrize(("other", "deviation"), [("c→b", 1), ("a→b+haze", 1), ("a→c", 0.5**0.5)])
def test_only_tasks_with_one_target_share_their_luck(other, deviation):
    draws = np.random.default_rng(0).normal(size=20_000).tolist()
    mean = mean_over_tasks([replace(record(task, "default", 0, 50, 50), draws=draws) for task in ("a→b", other)])
    assert mean.metrics["gain_high"] == pytest.approx(1.96 * deviation, rel=0.03)


def test_a_table_worked_by_hand():
    (table,) = tables(
        [
            record("b", "default", 0, 80, 80, spread=0),
            record("b", "bold", 0, 80, 70),
            record("a", "default", 1, 52, 58),
            record("a", "default", 0, 50, 60),
            record("a", "bold", 0, 50, 64),
            record("a", "bold", 1, 52, 40),
        ]
    )
    assert table.header == ["task", "source only", "m default", "m bold", "oracle (target labels)"]
    assert table.rows == [
        ["a", "51.0", "59.0 (+8.0 [+6.1, +9.9])", "52.0 (+1.0 [-0.9, +2.9])", "61.0"],
        ["b", "80.0", "80.0 (unchanged)", "70.0 (-10.0 [-11.9, -8.1])", "80.0"],
    ]
    assert table.summary[0][:2] == ["mean", "65.5"]
    assert table.summary[0][3:] == ["61.0 (-4.5 [-6.4, -2.6])", "70.5"]
    assert [row[2:4] for row in table.summary[1:4]] == [["1 / 0", "0 / 1"], ["1 of 3", "0 of 3"], ["1–2", "1–2"]]


def test_a_mean_over_fewer_tasks_says_so():
    (table,) = tables([record("a", "default", 0, 1, 2), record("b", "default", 0, 1, 2), record("b", "x", 0, 1, 2)])
    assert table.rows[0][3] == "–"
    assert table.summary[0][3].endswith("on 1 of 2 tasks")


def test_a_row_whose_cells_cannot_be_compared_says_so(tmp_path):
    first, second = record("a", "default", 0, 50, 60), record("a", "bold", 0, 50, 70)
    assert not list(cautions([first, second, record("a", "bold", 1, 40, 70), record("b", "bold", 0, 30, 70)]))
    stale = replace(second, tags={**second.tags, "data_fingerprint": "old"})
    assert "d a: its cells come from different data" in write(tmp_path, "s", [first, stale], [])
    assert "different source-only scores" in write(tmp_path, "s", [first, record("a", "bold", 0, 55, 70)], [])


def test_long_names_keep_their_recipes_in_the_plot_and_the_latex_table_fits_its_page(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    labels = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: labels.extend(figure.axes[0].get_yticklabels()))
    write(tmp_path, "s", [record("long/" * 20, recipe, 0, 1, 2) for recipe in ("default", "bold")], [])
    assert [label.get_text().split()[-1] for label in labels[:2]] == ["default", "bold"]
    latex = (tmp_path / "report.tex").read_text()
    assert re.search(r"\\resizebox.*\{%\n\\begin\{tabular\}[\s\S]*\\end\{tabular\}\}\n", latex)


def test_users_text_stays_text_in_every_format(tmp_path):
    text = "=1+1 <b>|[a](b) $\\input{x}$ 5%\nnext"
    write(tmp_path, text, [record(text, "default", 0, 1, 2, dataset=text)], [])
    assert "<b>" not in (tmp_path / "report.html").read_text()
    assert r"| =1+1 \<b\>\|[a\](b) \$\\input{x}\$ 5% next |" in (tmp_path / "report.md").read_text()
    latex = r"=1+1 \textless{}b\textgreater{}\textbar{}{[}a](b) \$\textbackslash{}input\{x\}\$ 5\% next &"
    assert latex in (tmp_path / "report.tex").read_text()
    with (tmp_path / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["task"], row["gain"], row["oracle_with_target_labels"]) == (f"'{text}", "1", "2.0")


def test_a_report_shows_the_newest_run_of_each_seed_but_never_mixes_settings(bench, capsys):
    def reported():
        assert main(["report", "mine.toml", "--out", "paper", "--overwrite"]) == 0
        with Path("paper/report.csv").open(encoding="utf-8-sig") as file:
            (row,) = csv.DictReader(file)
        return row["seeds"], float(row["adapted"])

    def run(block, *words):
        bench.suite(block)
        (suite := Path("mine.toml")).write_text(f"name = \"it's' or 'a\"\n{suite.read_text()}".replace("blobs", "b'`%"))
        assert bench.run(*words) == 0

    run("seeds = [0, 1]")
    seeds, score = reported()
    assert (seeds, score > 85) == ("2", True)
    bench.module.write_text(bench.module.read_text().replace("0.3 * options.seed", "50"))
    run("seeds = [1]")
    seeds, score = reported()
    assert (seeds, 65 < score < 75) == ("2", True)
    run("settings.rate = 2")
    assert reported() == ("1", 50)
    assert main(["report", "--out", "paper"]) == 2
    assert main(["report", "other"]) == 2
    assert "It has: it's' or 'a" in capsys.readouterr().err


def test_own_tasks_with_other_configs_test_sets_or_folders_all_stay_in_the_report(bench):
    def run(*words, folder="data"):
        inputs = ["--source", f"{folder}/home.npz", "--target", f"{folder}/away.npz"]
        assert main(["run", "--method", "toy", *inputs, *words]) == 0

    for bias in (50, 3):
        Path("config.toml").write_text(f"bias = {bias}")
        run("--config", "config.toml")
    run()
    run("--test", "data/home.npz")
    shutil.copytree("data", "other/data")
    shutil.copy("data/home.npz", "other/data/away.npz")
    run(folder="other/data")
    assert main(["report"]) == 0
    with Path("da-bench-results/reports/own/report.csv").open(encoding="utf-8-sig") as file:
        good = {(row["dataset"], row["task"]): float(row["source_only"]) > 85 for row in csv.DictReader(file)}
    assert good == {
        ("data (bias=50)", task := "home.npz→away.npz"): False,
        ("data (bias=3)", task): True,
        (f"data in {bench.folder}/data", task): False,
        (f"data in {bench.folder}/data", f"{task}, tested on home.npz"): True,
        (f"data in {bench.folder}/other/data", task): True,
    }


def test_a_change_that_is_undone_leaves_the_report_as_it_was(bench, capsys):
    def reported(status):
        assert bench.run() == status
        capsys.readouterr()
        assert main(["report", "mine"]) == 0
        return capsys.readouterr().out

    bench.suite("")
    first, code = reported(0), bench.module.read_text()
    bench.module.write_text(code.replace("0.3 * options.seed", "50"))
    assert "| 50.0 (" in reported(0)
    bench.module.write_text(code.replace("0.3 * options.seed", "1 / 0"))
    assert "failed: ZeroDivisionError" in reported(1)
    bench.module.write_text(code)
    bench.calls()
    assert (reported(0), bench.calls()) == (first, [])


def test_the_manuals_method_runs_from_outside_the_workspace(install, bench, capsys):
    from mlflow.pyfunc import load_model

    manual = (Path(__file__).parents[2] / "docs/adding-a-method.md").read_text()
    project, code, suite = re.findall(r"```(?:toml|python)\n(.*?)```", manual, re.DOTALL)
    ((name, entry),) = tomllib.loads(project)["project"]["entry-points"]["da_core.methods"].items()
    install(name, entry, code)
    Path("mine.toml").write_text(suite.replace('"recentre"', '"recentre"\nceiling = false'))
    assert bench.run("--only", name) == 0
    (run,) = bench.runs()
    assert run.data.metrics["gain_low"] > 0
    assert load_model(f"{run.info.artifact_uri}/model").predict(np.zeros((3, 64))).shape == (3, 12)
