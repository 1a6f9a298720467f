"""A model folder predicts without the local encoder or ONNX grader that it was made with."""

import shutil
from pathlib import Path

import fomo_shift
import gues
import noisy_unida
import numpy as np
import onnx
import pytest
from da_core import Options
from gues.io.calling import Calling
from onnx import helper, numpy_helper
from PIL import Image


@pytest.fixture(autouse=True)
def _photographs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for site, lift in (("old", 0), ("new", 90)):
        for index in range(16):
            Path(site, str(index % 2)).mkdir(parents=True, exist_ok=True)
            pixels = random.integers(0, 80, (32, 32, 3)) + 80 * np.eye(3)[index % 2] + lift
            Image.fromarray(pixels.astype("u1")).save(f"{site}/{index % 2}/{index}.png")


def moved(monkeypatch):
    """To a machine that has neither the user's files nor the cache."""
    shutil.rmtree("mine")
    monkeypatch.setenv("DA_CACHE", str(Path("empty").resolve()))
    return shutil.move("model", "elsewhere")


@pytest.mark.parametrize(("tool", "recipe"), [(fomo_shift, "mean"), (noisy_unida, "default")])
def test_a_local_encoder_travels_once(tool, recipe, tiny_encoder, monkeypatch):
    (shutil.copytree(tiny_encoder, Path("mine")) / "optimiser.pt").touch()
    options = Options(recipe=recipe, settings={"encoder": {"name": "mine", "size": 32}})
    tool.adapt("old", "new", "model", options=options)
    folders = [path.parent.relative_to("model") for path in Path("model").rglob("model.json")]
    assert len(folders) == 2 or tool is noisy_unida
    before = [tool.predict("model" / folder, "new").scores for folder in folders]
    place = moved(monkeypatch)
    for folder, scores in zip(folders, before, strict=True):
        np.testing.assert_allclose(tool.predict(place / folder, "new").scores, scores, atol=1e-5)
    (weights,) = Path(place).rglob("model.safetensors")
    assert sorted(file.name for file in weights.parent.iterdir()) == ["config.json", "model.safetensors"]

    tool.save(tool.load(place), "again")
    shutil.rmtree(place)
    assert len(tool.predict("again", "old").ids) == 16


def test_the_copy_serves_when_the_original_is_retrained(tiny_encoder, monkeypatch):
    shutil.copytree(tiny_encoder, "mine")
    fomo_shift.train("old", "model", options=Options(settings={"encoder": {"name": "mine", "size": 32}}))
    before = fomo_shift.predict("model", "new").scores
    Path("mine/model.safetensors").write_bytes(b"other")
    monkeypatch.setenv("DA_CACHE", str(Path("empty").resolve()))
    np.testing.assert_allclose(fomo_shift.predict("model", "new").scores, before, atol=1e-5)


def test_an_onnx_grader_travels_with_its_external_weights(monkeypatch):
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["m"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["m", "w"], ["logits"]),
    ]
    ports = [
        helper.make_tensor_value_info(name, 1, shape)
        for name, shape in (("x", [None, 3, 32, 32]), ("logits", [None, 5]))
    ]
    weights = numpy_helper.from_array(np.random.default_rng(0).normal(size=(3, 5)).astype("f4"), "w")
    graph = helper.make_graph(nodes, "grader", ports[:1], ports[1:], [weights])
    Path("mine").mkdir()
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 13)])
    onnx.save(model, "mine/g.onnx", save_as_external_data=True, location="g.onnx.data", size_threshold=0)
    gues.adapt("mine/g.onnx", "new", "model", calling=Calling(pixels="unit"))
    before = gues.predict("model", "old").scores
    np.testing.assert_allclose(gues.predict(moved(monkeypatch), "old").scores, before, atol=1e-5)
