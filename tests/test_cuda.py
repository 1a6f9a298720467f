"""The CUDA paths, against the CPU's answers. They are skipped without a GPU."""

import fomo_shift
import gues
import noisy_unida
import numpy as np
import olva
import pytest
import torch
from da_core import Options
from da_core.models.encoder import Encoder
from da_core.training.decoding import squares
from olva.synthetic import MODALITIES, write_scans
from PIL import Image

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
CPU, CUDA = Options(device="cpu"), Options(device="cuda")


@pytest.fixture(autouse=True)
def _default_precision(monkeypatch):
    monkeypatch.delenv("DA_PRECISION")


def picture(random, colour=(128, 128, 128), size=(90, 70)):
    return Image.fromarray(random.normal(colour, 25, (5, 5, 3)).clip(0, 255).astype("u1")).resize(size)


@pytest.fixture
def sites(tmp_path):
    """Three colours, which are darker at the new site."""
    random = np.random.default_rng(0)
    for site, light in (("old", 1), ("new", 0.5)):
        for row in range(90):
            (folder := tmp_path / site / str(row % 3)).mkdir(parents=True, exist_ok=True)
            picture(random, light * (70 + 120 * np.eye(3)[row % 3])).save(folder / f"{row}.jpg")
    return tmp_path / "old", tmp_path / "new"


def test_embeddings_are_the_cpus(sites, tiny_encoder):
    files = sorted(sites[0].rglob("*.jpg"))
    exact = Encoder(name=str(tiny_encoder), mixed_precision=False).embed(files, "cpu")
    found = Encoder(name=str(tiny_encoder)).embed(files, "cuda")
    assert torch.cosine_similarity(torch.tensor(found), torch.tensor(exact)).min() > 0.999


@pytest.mark.parametrize(
    ("method", "recipe", "settings"),
    [
        (fomo_shift, "paper", {"adapter": {"steps": 20}}),
        (noisy_unida, "paper", {"divergence": {"steps": 20, "warm_up": 10, "batch": 8}}),
    ],
)
def test_a_classifier_adapted_on_the_gpu_answers_alike_on_the_cpu(
    method, recipe, settings, sites, tiny_encoder, tmp_path
):
    options = Options(
        recipe=recipe, device="cuda", settings=settings | {"encoder": {"name": str(tiny_encoder), "size": 48}}
    )
    method.adapt(*sites, tmp_path / "model", options=options)
    here, there = (method.predict(tmp_path / "model", sites[1], options=device).labels for device in (CUDA, CPU))
    assert np.mean(here == there) > 0.95


def test_a_users_network_is_adapted_inside(sites, tmp_path):
    import timm

    torch.manual_seed(0)
    network, files = timm.create_model("test_resnet", num_classes=3).cuda(), sorted(sites[0].rglob("*.jpg"))
    x = (squares(files, 160, "whole", torch.device("cuda")).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    y, optimiser = (
        torch.tensor([int(file.parent.name) for file in files]).cuda(),
        torch.optim.Adam(network.parameters(), 0.01),
    )
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(x), y).backward()
        optimiser.step()
    timm.models.save_for_hf(
        network.cpu().eval(), tmp_path / "own", {"label_names": list("012")}, safe_serialization=True
    )
    report = fomo_shift.adapt(*sites, tmp_path / "model", model=tmp_path / "own", options=CUDA)
    assert report.predictor.retuned
    assert all(fomo_shift.evaluate(tmp_path / "model", sites[1], options=on).headline > 90 for on in (CUDA, CPU))


def test_gues_fine_tunes_and_edits(sites, tiny_encoder, tmp_path):
    settings = {"encoder": {"name": str(tiny_encoder), "size": 64}, "finetuning": {"epochs": 15, "learning_rate": 0.05}}
    options = Options(recipe="paper", device="cuda", settings=settings | {"generator": {"width": 8}})
    gues.train(sites[0], tmp_path / "grader", options=options)
    assert gues.evaluate(tmp_path / "grader", sites[0], options=CPU).metrics["accuracy"] > 80
    assert gues.adapt(tmp_path / "grader", sites[1], tmp_path / "model", options=options).verdict == "adapted"


def test_olva_takes_the_larger_plan_and_its_model_runs_on_the_cpu(tmp_path):
    for seed, name in enumerate(("source", "target")):
        write_scans(tmp_path / name, 4, MODALITIES["mr"], seed)
    options = Options(device="cuda", settings={"source": {"steps": 150}, "adaptation": {"steps": 20, "rounds": 1}})
    model = olva.adapt(tmp_path / "source", tmp_path / "target", tmp_path / "model", options=options).predictor
    assert model.recipe.network.width > 1
    here, there = (olva.evaluate(tmp_path / "model", tmp_path / "target", options=on).headline for on in (CUDA, CPU))
    assert (here > 75, here) == (True, pytest.approx(there, abs=0.5))
