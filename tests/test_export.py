"""`export` of the classifiers: the file is run by ONNX Runtime alone, on data that its own check never saw."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import fomo_shift
import noisy_unida
import numpy as np
import onnx
import onnxruntime
import pytest
from da_core import InputError, Options
from fomo_shift import maps
from onnx import helper, numpy_helper
from PIL import Image

FIXTURES = Path(__file__).parent / "fixtures"
NAMES, WIDTH = np.array(["cat", "dog", "émeu"]), 12


def draw(count, seed, shift=0.0):
    labels, means = np.arange(count) % 3, np.random.default_rng(0).normal(size=(3, WIDTH))
    return (means[labels] + np.random.default_rng(seed).normal(shift, 0.8, (count, WIDTH))).astype("f4"), NAMES[labels]


SOURCE, (TARGET, TRUTH), (NEW, _) = draw(150, 1), draw(150, 2, 1.5), draw(90, 3, 1.5)
LABELS = {str(row): TRUTH[row] for row in range(30)}


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def repeats(tool, model, data, batches, name="rows", tolerance=1e-4):
    tool.export(model, "m.onnx", options=Options(overwrite=True))
    session, said = onnxruntime.InferenceSession("m.onnx"), tool.predict(model, data)
    outputs = [np.vstack(parts) for parts in zip(*(session.run(None, {name: x}) for x in batches), strict=True)]
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert [classes[column] for column in outputs[0].argmax(1)] == list(said.labels)
    np.testing.assert_allclose(outputs[0].sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(outputs[-1], said.scores, atol=tolerance)
    return said


def photographs(folder, count, seed):
    random = np.random.default_rng(seed)
    for index in range(count):
        (place := Path(folder, NAMES[index % 3])).mkdir(parents=True, exist_ok=True)
        blobs = random.integers(0, 150, (5, 5, 3)) + 100 * np.eye(3)[index % 3]
        Image.fromarray(blobs.astype("u1")).resize(random.integers(20, 90, 2).tolist()).save(place / f"{index}.png")
    return [np.asarray(Image.open(file))[None] for file in sorted(Path(folder).rglob("*.png"))]


@pytest.mark.parametrize("kind", maps.KINDS)
def test_every_correction(kind):
    random, square = np.random.default_rng(0), ("matrix", "inner", "outer", "basis", "weights", "offsets")
    arrays = {
        name: random.normal(0, 0.4, (WIDTH, WIDTH) if name in square else WIDTH).astype("f4")
        for name in maps.KINDS[kind].__dataclass_fields__
    }
    repeats(fomo_shift, replace(fomo_shift.train(SOURCE), correction=maps.KINDS[kind](**arrays)), NEW, [NEW])


@pytest.mark.parametrize("tool", [fomo_shift, noisy_unida])
@pytest.mark.parametrize("labels", [None, LABELS])
def test_the_default_recipes_with_and_without_a_lesson(tool, labels):
    tool.adapt(SOURCE, TARGET, "model", labels=labels)
    assert hasattr(tool.load("model"), "lesson") == bool(labels)
    far = np.r_[NEW, 5 * np.random.default_rng(0).normal(size=(20, WIDTH))].astype("f4")
    said = repeats(tool, "model", far, [far[:1], far[1:]])
    assert len(set(said.labels)) == len(said.classes) or labels


@pytest.mark.parametrize("tool", [fomo_shift, noisy_unida])
def test_folders_of_format_1(tool):
    folder = FIXTURES / tool.workflow.name
    repeats(tool, folder / "model", folder / "input.npy", [np.load(folder / "input.npy").astype("f4")])


def test_images_of_any_size_through_an_encoder(tiny_encoder):
    photographs("old", 12, 0)
    model = fomo_shift.train("old", options=Options(settings={"encoder": {"name": str(tiny_encoder), "size": 32}}))
    repeats(fomo_shift, model, "new", photographs("new", 6, 1), "images", 5e-3)
    assert b"site-packages" not in Path("m.onnx").read_bytes()


def test_the_papers_fine_tuned_network(tiny_encoder):
    photographs("old", 12, 0)
    settings = {"encoder": {"name": str(tiny_encoder), "size": 32}, "divergence": {"steps": 2, "batch": 4}}
    report = noisy_unida.adapt("old", "old", options=Options(recipe="paper", settings=settings))
    repeats(noisy_unida, report.predictor, "new", photographs("new", 6, 1), "images", 2e-2)


def test_two_heads_under_prototypes():
    options = Options(recipe="divergence", settings={"divergence": {"steps": 3}})
    repeats(noisy_unida, noisy_unida.adapt(SOURCE, TARGET, options=options).predictor, NEW, [NEW])


@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_a_slide_is_a_bag_of_tiles(pooling):
    for index in range(12):
        Path("slides", NAMES[index % 3]).mkdir(parents=True, exist_ok=True)
        np.save(f"slides/{NAMES[index % 3]}/{index}", SOURCE[0][index::3][: 3 + index])
    model = fomo_shift.train("slides", options=Options(settings={"head": {"pooling": pooling, "epochs": 1}}))
    model, files = replace(model, correction=maps.Translation(NEW[0] / 3)), sorted(Path("slides").rglob("*.npy"))
    repeats(fomo_shift, model, "slides", map(np.load, files), "tiles")
    fomo_shift.export(model, "one.onnx", check=files[0])


@pytest.mark.parametrize("form", ["free", "one row", "half precision", "one logit", "dictionaries"])
def test_the_users_onnx_head(form):
    dtype, outputs = np.dtype("f2" if form == "half precision" else "f4"), 1 if form == "one logit" else 3
    kind, batch = helper.np_dtype_to_tensor_dtype(dtype), 1 if form == "one row" else None
    weights = numpy_helper.from_array(np.random.default_rng(1).normal(size=(WIDTH, outputs)).astype(dtype), "w")
    nodes, answer = (
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        helper.make_tensor_value_info("y", kind, [batch, outputs]),
    )
    if form == "dictionaries":
        nodes.append(helper.make_node("ZipMap", ["y"], ["z"], domain="ai.onnx.ml", classlabels_strings=["b", "c", "a"]))
        row = helper.make_map_type_proto(onnx.TensorProto.STRING, helper.make_tensor_type_proto(kind, []))
        answer = helper.make_value_info("z", helper.make_sequence_type_proto(row))
    graph = helper.make_graph(
        nodes, "head", [helper.make_tensor_value_info("x", kind, [batch, WIDTH])], [answer], [weights]
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), "head.onnx")
    fomo_shift.adapt(SOURCE[0], TARGET, "model", head="head.onnx", options=Options(recipe="mean"))
    repeats(fomo_shift, "model", NEW, [NEW], tolerance=5e-3)


def test_a_function_as_head_is_refused():
    fomo_shift.adapt(SOURCE[0], TARGET, "model", head="numpy:tanh", options=Options(recipe="mean"))
    with pytest.raises(InputError, match=r"--head FILE\.onnx"):
        fomo_shift.export("model", "m.onnx", head="numpy:tanh")


@pytest.mark.parametrize("check", [None, NEW])
def test_a_file_that_differs_from_predict_is_not_kept(check):
    def faulty(y):
        return y if isinstance(y, np.ndarray) else y * 1.3

    fomo_shift.export(model := fomo_shift.train(SOURCE), "m.onnx", check=check)
    before = Path("m.onnx").read_bytes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(maps.Identity, "__call__", staticmethod(faulty))
        with pytest.raises(InputError, match="unlike `predict`"):
            fomo_shift.export(model, "m.onnx", check=check, options=Options(overwrite=True))
    assert [file.read_bytes() for file in Path().iterdir()] == [before]


@pytest.mark.parametrize(("out", "cause"), [("model.zip", ".onnx"), ("taken.onnx", "exists"), ("model", "replace")])
def test_a_wrong_output_is_refused(out, cause, capsys):
    fomo_shift.train(SOURCE, "model"), Path("taken.onnx").touch()
    assert fomo_shift.workflow.main(["export", "model", "--out", out]) == 2
    assert cause in capsys.readouterr().err


def test_embeddings_are_exported_without_torch():
    code = "import sys, noisy_unida; noisy_unida.export(sys.argv[1], 'm.onnx'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, FIXTURES / "noisy-unida" / "model"], check=True)
