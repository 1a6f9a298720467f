import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from da_core import InputError
from irg_sfod.io.checkpoints import load_exactly, read_checkpoint

WEIGHTS = {"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])}


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def loaded(file):
    load_exactly(layer := torch.nn.Linear(2, 1), {k: torch.tensor(v) for k, v in read_checkpoint(file).items()}, file)
    return layer(torch.ones(2)).item()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_model_zoo_pickle(protocol, tmp_path):
    arrays = {name: value.numpy() for name, value in WEIGHTS.items()} | {"pixel_mean": np.zeros(3)}
    content = pickle.dumps({"model": arrays, "__author__": "someone"}, protocol)
    # The zoo's files were written by NumPy 1.
    (tmp_path / "a.pkl").write_bytes(content.replace(b"numpy._core", b"numpy.core") if protocol == 2 else content)
    assert loaded(tmp_path / "a.pkl") == 6


@pytest.mark.parametrize(
    "content",
    [WEIGHTS, {"model": WEIGHTS, "best": np.float64(0.5)}, {f"module.{name}": v for name, v in WEIGHTS.items()}],
)
def test_a_torch_checkpoint(content, tmp_path):
    torch.save(content, tmp_path / "a.pth")
    assert loaded(tmp_path / "a.pth") == 6


@pytest.mark.parametrize("name", ["a.pkl", "a.pth"])
def test_a_checkpoint_runs_no_code(name, tmp_path):
    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)({"model": Touch(tmp_path / "ran")}, file)
    with pytest.raises(InputError, match="plain weights"):
        read_checkpoint(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (WEIGHTS | {"bias": torch.zeros(4)}, r"for bias it has \[4\], where the config needs \[1\]"),
        ({"weight": WEIGHTS["weight"]}, "for bias it has nothing"),
        (WEIGHTS | {"mask": torch.zeros(1)}, "for mask .* needs nothing"),
        (WEIGHTS | {"bias": torch.tensor([torch.nan])}, "bias is not finite"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_an_error(weights, message):
    with pytest.raises(InputError, match=message):
        load_exactly(torch.nn.Linear(2, 1), weights, "a.pth")
