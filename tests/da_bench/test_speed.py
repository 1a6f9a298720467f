"""Every speed case gives its peers' answers on small inputs. No test here looks at a time."""

import mlflow
import numpy as np
import pytest
from da_bench.commands import main
from speed import command, worker
from speed.cases import Case, Contest, Timing, measure
from speed.results import Result

# Running a suite again has no peer, and the harness's own tests cover it. The others repeat a case at another size.
LEFT_OUT = ("harness/again", "embedding/dinov2", "fomo-shift/default-large")


@pytest.mark.parametrize("case", [c for c in command.chosen() if c.name not in LEFT_OUT], ids=lambda case: case.name)
def test_we_and_the_peers_agree(case, tmp_path):
    if case.needs_detectron2:
        timing = worker.run_case(case, small=True)
    else:
        timing = measure(case.prepare(tmp_path, True), timed=False)
    assert not timing.disagreeing


@pytest.mark.parametrize("name", ["fomo-shift/default-small", "olva/predict"])
def test_where_answers_need_only_be_as_good_a_wrong_one_does_not_pass(name, tmp_path):
    (case,) = command.chosen((name,))
    answer = (contest := case.prepare(tmp_path, True)).ours()
    assert not contest.agree(np.roll(answer, 9, 0), answer)


def test_a_peer_with_another_answer_is_named():
    peers = {"near": lambda: [1, 2.00001], "far": lambda: [1, 2.01], "short": lambda: [1]}
    assert measure(Contest(lambda: [1, 2], peers), timed=False).disagreeing == ["far", "short"]


@pytest.mark.parametrize(
    ("goal", "seconds", "met"),
    [
        ({"ratio": 2}, {"slow": 9, "fast": 2}, "yes"),
        ({"ratio": 2}, {"slow": 9, "fast": 1.9}, "no"),
        ({"ratio": 2}, {"peer": 1.5, "limit": 0.9}, "at the limit"),
        ({"ratio": 2}, {"peer": 1.9, "limit": 0.9}, "no"),
        ({"ratio": 2}, {"peer": 1.5, "limit": 0.8}, "no"),
        ({}, {"limit": 0.9}, "yes"),
        ({"seconds": 0.5}, {}, "no"),
    ],
)
def test_goals(goal, seconds, met):
    assert (
        Result(
            Case("name", "work", print, **goal), Timing(seconds | {"ours": 1}, dict.fromkeys(["ours", *seconds], 0), [])
        ).met
        == met
    )


def test_the_command_prints_and_logs_ratios_and_fails_on_a_difference(tmp_path, monkeypatch, capsys):
    timing = Timing({"ours": 1, "POT": 2.5}, {"ours": 10, "POT": 20}, ["POT"])
    monkeypatch.setattr(worker, "run_case", lambda case, small: timing)
    assert main(["speed", "fomo-shift/monge", "--results", str(tmp_path)]) == 1
    assert "| POT, 2.50 s | 2.50× |  | 2× | answers differ from POT | 10 (20) |" in capsys.readouterr().out
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    (run,) = client.search_runs(client.get_experiment_by_name("speed").experiment_id)
    assert run.data.metrics["ratio"] == 2.5
    assert main(["speed", "fomo-shift/monge", "--small"]) == 1
    assert capsys.readouterr().out == "fomo-shift/monge: answers differ from POT\n"
    assert main(["speed", "fomo-shfit"]) == 2


def test_outside_a_checkout_the_command_says_where_the_cases_are(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("da_bench.speed.BENCHMARKS", tmp_path)
    assert main(["speed"]) == 2
    assert "repository" in capsys.readouterr().err
