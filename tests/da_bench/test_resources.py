"""What is reserved for a step, here and on a cluster."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from da_bench.run import cluster
from da_bench.run.machine import VISIBLE, Gpus
from da_bench.suites import Needs


def test_gpus_are_shared_out_and_a_step_waits_for_its_share(monkeypatch):
    monkeypatch.setenv(VISIBLE, "4, 7")
    gpus = Gpus("auto")

    def given(count):
        with gpus.reserved(count) as environment:
            return environment.get(VISIBLE)

    with ThreadPoolExecutor() as pool:
        with gpus.reserved(1) as first, gpus.reserved(0.5) as second:
            assert (first[VISIBLE], second[VISIBLE], given(0.5), given(0)) == ("4", "7", "7", None)
            assert not wait([both := pool.submit(given, 8)], timeout=0.1).done
        assert both.result() == "4,7"


@pytest.mark.parametrize("device", ["cpu", "mps", "cuda:1"])
def test_a_device_that_the_user_chose_keeps_its_number(monkeypatch, device):
    monkeypatch.setenv(VISIBLE, "4,7")
    with Gpus(device).reserved(1) as environment:
        assert environment == {}


def test_a_cluster_gets_time_to_grow_but_not_for_ever(monkeypatch, capsys):
    wanted, shortage = cluster.resources(Needs(cpus=2, memory_gb=1.5)), cluster.Shortage()
    assert wanted == {"CPU": 2, "GPU": 0, "memory": 1_610_612_736}
    small, large = {"CPU": 8, "memory": 1e9}, {"CPU": 2, "memory": 2e9}
    assert [shortage.lasting(wanted, [small]) for _ in range(2)] == [None, None]
    assert capsys.readouterr().err.count("No node has 2 CPUs and 0 GPUs with 1.5 GB. Waiting") == 1
    monkeypatch.setattr(cluster, "SCALING_MINUTES", 0)
    assert "lower `needs`" in shortage.lasting(wanted, [small])
    assert shortage.lasting(wanted, [small, large]) is None
