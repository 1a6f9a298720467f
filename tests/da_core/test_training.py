import pytest
import torch
from da_core import InputError, Options
from da_core.training import DivergedError, Trainer


def fit(stop_at=None, seed=0):
    trainer = Trainer.start(Options(seed=seed, device="cpu"), "a job")
    trainer.checkpoint_seconds = 0
    network, visited = torch.nn.Linear(3, 1), []
    optimiser = torch.optim.Adam(network.parameters(), 0.1)

    def step(index):
        if index == stop_at:
            raise KeyboardInterrupt
        visited.append(index)
        loss = network(torch.randn(8, 3)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return {"loss": loss}

    trainer.run("fit", step, 10, [network, optimiser])
    return network.weight.tolist(), trainer.curves, visited


def test_an_interrupted_run_resumes_to_the_same_result():
    weights, curves, _ = fit()
    with pytest.raises(KeyboardInterrupt):
        fit(stop_at=6)
    other_weights, _, other_steps = fit(seed=1)
    assert other_weights != weights
    assert len(other_steps) == 10
    assert fit() == (weights, curves, [6, 7, 8, 9])
    assert len(fit()[2]) == 10


def test_a_loss_that_is_not_finite_is_an_error():
    with pytest.raises(DivergedError, match="loss is nan"):
        Trainer.start(Options()).run("fit", lambda _: {"loss": float("nan")}, 3, [])


def test_an_absent_device_is_refused():
    with pytest.raises(InputError, match="cuda:99"):
        Trainer.start(Options(device="cuda:99"))


def test_within_a_block_a_finished_stage_outlives_an_interruption_but_not_the_job(tmp_path, monkeypatch):
    monkeypatch.setenv("DA_CHECKPOINTS", str(tmp_path))

    def job(stop):
        visited = []
        with Trainer.start(Options(device="cpu"), "two stages") as trainer:
            network = torch.nn.Linear(1, 1)

            def step(index):
                visited.append(index)
                network.bias.data += torch.rand(1)
                return {}

            trainer.run("one", step, 3, [network])
            if stop:
                raise KeyboardInterrupt
            trainer.run("two", step, 2, [network])
        return network.bias.item(), visited

    bias, visited = job(stop=False)
    with pytest.raises(KeyboardInterrupt):
        job(stop=True)
    assert len(list(tmp_path.iterdir())) == 1
    assert job(stop=False) == (bias, [0, 1])
    assert job(stop=False) == (bias, visited)
