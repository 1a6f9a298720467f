import csv
import json
import subprocess
import sys
from types import SimpleNamespace

import fomo_shift
import h5py
import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from fomo_shift.commands import workflow
from fomo_shift.io.embeddings import write
from fomo_shift.maps import IDENTITY
from fomo_shift.synthetic import FINDINGS, SECOND_SITE, Acquisition, tile, write_tiles
from onnx import helper, numpy_helper
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression

NAMES = np.array(["a", "b", "c", "d"])


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a scratch folder, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert workflow.main(line.split()) == status, capsys.readouterr().err
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.fixture
def data(tmp_path, make_world):
    world = make_world(1)
    (x, y), (target, truth) = world.draw(300), world.draw(300, shifted=True)
    np.savez(tmp_path / "source.npz", x=x, y=NAMES[y])
    np.savez(tmp_path / "target.npz", x=target, y=NAMES[truth])
    return x, y, target, truth


def labels_in(path):
    with path.open(newline="") as file:
        return {row["id"]: row["label"] for row in csv.DictReader(file)}


def test_from_embeddings_to_predictions_and_scores(command, data, tmp_path):
    command("train --source source.npz --out plain")
    assert command("adapt --source source.npz --target target.npz --out model").startswith("adapted")
    command("predict model target.npz --out p.csv")
    plain, scores = (json.loads(command(f"evaluate {model} target.npz")) for model in ("plain", "model"))
    said = labels_in(tmp_path / "p.csv")
    assert scores["accuracy"] == pytest.approx(
        100 * np.mean([said[str(i)] for i in range(300)] == NAMES[data[3]]), abs=0.01
    )
    assert scores["accuracy"] > scores["accuracy_unadapted"] == plain["accuracy"]
    assert 90 < scores["accuracy_on_source"] <= 100
    assert "exists" in command("predict model target.npz --out p.csv", 2)


def test_a_source_without_labels_serves_transform(command, data, tmp_path):
    np.save(tmp_path / "bare.npy", data[0])
    command("adapt --source bare.npy --target target.npz --out model --recipe mean")
    for name in ("t.npy", "t.npz", "t.h5", "t.pt"):
        command(f"transform model target.npz --out {name}")
    with np.load("t.npz") as archive, h5py.File("t.h5") as store:
        for moved in (np.load("t.npy"), archive["x"], store["x"][()], torch.load("t.pt")):
            np.testing.assert_allclose(moved, data[2] - data[2].mean(0) + data[0].mean(0), atol=1e-4)
    assert "no head" in command("predict model target.npz --out p.csv", 2)


def test_named_columns_match_by_name_and_the_input_is_never_replaced(command, data):
    names = [f"{chr(97 + index % 26)}_{'xy'[index // 26]}" for index in range(40)]
    pd.DataFrame(data[0], columns=names).assign(label=data[1]).to_csv("source.csv", index=False)
    pd.read_csv("source.csv").iloc[:, ::-1].to_csv("reversed.csv", index=False)
    assert command("adapt --source source.csv --target reversed.csv --out m").startswith("unchanged")
    assert command("evaluate m reversed.csv") == command("evaluate m source.csv")
    assert "replace the input" in command("predict m source.csv --out source.csv --overwrite", 2)


def test_a_few_new_patients_are_not_a_new_site(command):
    random = np.random.default_rng(0)
    for name, patients in (("source", 30), ("target", 8)):
        group = np.repeat(range(patients), 40)
        x = 0.7 * random.normal(size=(patients, 64))[group] + random.normal(size=(len(group), 64)) + group[:, None] % 2
        np.savez(name, x=x, y=group % 2, group=group)
    assert command("adapt --source source.npz --target target.npz --out m").startswith("unchanged")


def test_predict_does_not_wait_for_scipy(command, data):
    command("adapt --source source.npz --target target.npz --out m")
    code = "import sys, fomo_shift; fomo_shift.predict('m', 'target.npz', 'p.csv'); sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_scikit_learn_head_brings_its_class_names(command, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(model=LogisticRegression().fit(data[0], NAMES[data[1]])))
    np.save("bare.npy", data[0])
    command("adapt --source bare.npy --target target.npz --out m --head mine:model")
    assert json.loads(command("evaluate m target.npz --head mine:model"))["accuracy"] > 80


def save_onnx(path, weights, bias, dtype="f4", outputs=("logits",)):
    """Of the `outputs`, the last is the head's answer and the others are copies of the input."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ports = [helper.make_tensor_value_info(name, kind, [None, None]) for name in ("x", *outputs)]
    arrays = [numpy_helper.from_array(array.astype(dtype), name) for name, array in (("w", weights), ("b", bias))]
    nodes = [helper.make_node("Identity", ["x"], [name]) for name in outputs[:-1]]
    nodes.append(helper.make_node("Gemm", ["x", "w", "b"], outputs[-1:], transB=1))
    graph = helper.make_graph(nodes, "head", ports[:1], ports[1:], arrays)
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), path)


@pytest.mark.parametrize(("dtype", "outputs"), [("f2", ["y"]), ("f8", ["y"]), ("f4", ["embedding", "logits"])])
def test_an_onnx_head_in_any_precision_and_beside_other_outputs(command, data, dtype, outputs):
    head = LogisticRegression().fit(*data[:2])
    save_onnx("head.onnx", head.coef_, head.intercept_, dtype, outputs)
    command("adapt --source source.npz --target source.npz --out m --head head.onnx")
    command("predict m source.npz --out p.csv")
    scores = pd.read_csv("p.csv").filter(like="score_").to_numpy()
    np.testing.assert_allclose(scores, head.predict_proba(data[0]), atol=0.01)
    np.testing.assert_allclose(scores.sum(1), 1, atol=1e-5)


def test_an_onnx_head_whose_answer_is_unclear_is_refused(command, data):
    save_onnx("head.onnx", np.ones((4, 40)), np.ones(4), outputs=["first", "second"])
    assert "first, second" in command("adapt --source source.npz --target target.npz --out m --head head.onnx", 2)


def test_a_function_may_answer_with_named_tensors(command, data, monkeypatch):
    head = LogisticRegression().fit(*data[:2])

    def answer(x):
        return {"embedding": torch.tensor(x), "logits": torch.tensor(head.decision_function(x)).bfloat16()}

    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(answer=answer))
    command("adapt --source source.npz --target target.npz --out m --head mine:answer")
    assert json.loads(command("evaluate m target.npz --head mine:answer"))["accuracy"] > 80


@pytest.mark.parametrize("change", ["weights", "classes", "nothing"])
def test_a_head_that_has_changed_under_its_name_is_noticed(command, data, monkeypatch, change):
    x, y = data[:2]
    monkeypatch.setitem(sys.modules, "mine", mine := SimpleNamespace(model=LogisticRegression().fit(x, NAMES[y])))
    command("adapt --source source.npz --target target.npz --out m --head mine:model")
    probes = load_file("m/weights.safetensors")["head.probes"]
    assert np.linalg.norm(probes[:, None] - x, axis=2).min() > 1  # no sample is kept
    rows, names = slice(200 if change == "weights" else None), np.char.upper(NAMES) if change == "classes" else NAMES
    mine.model = LogisticRegression().fit(x[rows], names[y[rows]])
    said = command("predict m target.npz --out p.csv --head mine:model", 0 if change == "nothing" else 2)
    assert ("has changed" in said) == (change != "nothing")


def test_training_and_scoring_keep_to_their_splits(command, data):
    split = np.where(np.arange(300) < 200, "train", "test")
    np.savez("both.npz", x=data[0], y=np.where(split == "test", NAMES[data[1] - 1], NAMES[data[1]]), split=split)
    command("train --source both.npz --out m")
    scores = json.loads(command("evaluate m both.npz"))
    assert scores["accuracy_on_source"] > 90
    assert scores["accuracy"] < 10


def test_the_users_own_head_as_onnx_or_function(command, data, tmp_path, monkeypatch):
    head = LogisticRegression().fit(*data[:2])
    save_onnx("head.onnx", head.coef_[::-1], head.intercept_[::-1])
    adapt = "adapt --source source.npz --target target.npz"
    assert "order d,c,b,a" in command(f"{adapt} --out m1 --head head.onnx", 2)
    assert "order d,c,b,a" in command(f"{adapt} --out m1 --head head.onnx --classes a,c,b,d", 2)
    command(f"{adapt} --out m1 --head head.onnx --classes d,c,b,a")
    (tmp_path / "head.onnx").unlink()
    command("predict m1 target.npz --out p1.csv")

    (tmp_path / "my_head.py").write_text(f"logits = lambda x: x @ {head.coef_.T.tolist()} + {head.intercept_.tolist()}")
    monkeypatch.setattr(sys, "path", list(sys.path))
    command(f"{adapt} --out m2 --head my_head:logits")
    del sys.modules["my_head"]
    assert "--head" in command("predict m2 target.npz --out p2.csv", 2)
    assert "my_head" not in sys.modules
    command("predict m2 target.npz --out p2.csv --head my_head:logits")
    assert labels_in(tmp_path / "p1.csv") == labels_in(tmp_path / "p2.csv")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path, x: np.savez(path, x=np.where(x > 5, np.nan, x)), "NaN"),
        (lambda path, x: np.savez(path, x=x[:, :7]), "7 columns"),
        (lambda path, x: path.write_bytes(path.read_bytes()[:999]), "cannot be read"),
        (lambda path, x: path.unlink() or path.mkdir(), "holds no file"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(command, data, tmp_path, spoil, cause):
    spoil(tmp_path / "target.npz", data[2])
    message = command("adapt --source source.npz --target target.npz --out model", 2)
    assert "target.npz" in message
    assert cause in message
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["source.npz", "target.npz"]


def test_from_images(command, tmp_path, tiny_encoder):
    write_tiles(tmp_path / "lab", 120, Acquisition(), 0, 32)
    write_tiles(tmp_path / "clinic", 120, SECOND_SITE, 1, 32)
    (tmp_path / "c.toml").write_text("encoder.size = 32")
    assert command(f"adapt --source lab --target clinic --out m --encoder {tiny_encoder} --config c.toml").startswith(
        "adapted"
    )
    command("predict m clinic --out p.csv")
    said = labels_in(tmp_path / "p.csv")
    assert set(said) == {file.relative_to(tmp_path / "clinic").as_posix() for file in tmp_path.glob("clinic/*/*")}
    assert set(said.values()) <= set(FINDINGS)


def write_slides(folder, offset, random):
    """A tumour slide differs from a normal one in a fifth of its tiles."""
    for index in range(40):
        tiles, home = (
            random.normal(size=(30 + index, 16)).astype("f4") + offset,
            folder / ("normal", "tumour")[index % 2],
        )
        tiles[: len(tiles) // 5, 0] += 8 * (index % 2)
        home.mkdir(parents=True, exist_ok=True)
        if index % 4 < 2:
            torch.save(torch.tensor(tiles), home / f"{index}.pt")
        else:
            with h5py.File(home / f"{index}.h5", "w") as store:
                store["features"], store["coords"] = tiles, np.full((len(tiles), 2), index)


@pytest.mark.parametrize("pooling", ["mean", "attention"])
def test_slides_are_corrected_tile_by_tile_and_then_pooled(command, tmp_path, pooling):
    random = np.random.default_rng(0)
    write_slides(tmp_path / "lab", 0, random)
    write_slides(tmp_path / "clinic", np.r_[6, np.full(15, 2)].astype("f4"), random)
    (tmp_path / "c.toml").write_text(f"head = {{ pooling = '{pooling}', epochs = 5 }}")
    command("adapt --source lab --target clinic --out m --config c.toml")
    scores = json.loads(command("evaluate m clinic"))
    assert scores["accuracy"] > 85 > scores["accuracy_unadapted"]
    command("transform m clinic --out moved")
    with h5py.File("moved/normal/2.h5") as store:
        assert abs(store["features"][()].mean()) < 0.5
        assert (store["coords"][()] == 2).all()


def test_transformed_slides_keep_fractions_and_what_lay_beside_them(tmp_path):
    tiles = np.float32([[0.7, -1.6, 200]])
    with h5py.File(tmp_path / "a.h5", "w") as store:
        store.create_dataset("features", data=np.int8([[1, 2, 3]])).attrs["level"] = 2
    torch.save((torch.zeros(1, 3), torch.tensor([5])), tmp_path / "a.pt")
    for suffix in ("h5", "pt"):
        write(tmp_path / f"b.{suffix}", IDENTITY, tiles, origin=tmp_path / f"a.{suffix}")
    with h5py.File(tmp_path / "b.h5") as store:
        assert (store["features"][()] == tiles).all()
        assert store["features"].attrs["level"] == 2
    assert [part.tolist() for part in torch.load(tmp_path / "b.pt")] == [tiles.tolist(), [5]]


@pytest.mark.parametrize("knob", [{"hue": 0.1}, {"saturation": 0.5}, {"gamma": 2}, {"border": 3}, {"noise": 9}])
def test_the_synthetic_world_is_seeded_and_every_knob_shows(knob):
    plain = tile("regression", Acquisition(), 0)
    assert plain == tile("regression", Acquisition(), 0) != tile("regression", Acquisition(**knob), 0)


def test_a_slide_in_two_formats_counts_once(command, tmp_path):
    for folder in ("h5_files", "pt_files"):
        (tmp_path / "clam" / folder).mkdir(parents=True)
    for index, tiles in enumerate(np.random.default_rng(0).normal(size=(12, 9, 8))):
        torch.save(torch.tensor(tiles + 4 * (index % 2)), f"clam/pt_files/s{index}.pt")
        with h5py.File(f"clam/h5_files/s{index}.h5", "w") as store:
            store["features"] = tiles + 4 * (index % 2)
    wanted = {f"s{index}": NAMES[index % 2] for index in range(12)}
    pd.DataFrame({"slide_id": list(wanted), "label": wanted.values()}).to_csv("clam/labels.csv", index=False)
    command("train --source clam --out m")
    command("predict m clam --out p.csv")
    assert labels_in(tmp_path / "p.csv") == {f"h5_files/{name}.h5": label for name, label in wanted.items()}
    command("predict m clam/pt_files/s1.pt --out one.csv")
    assert labels_in(tmp_path / "one.csv") == {"s1.pt": "b"}


def test_tensors_in_memory_give_what_files_give(command, data):
    command("adapt --source source.npz --target target.npz --out m")
    command("transform m target.npz --out moved.npy")
    report = fomo_shift.adapt((torch.tensor(data[0]), NAMES[data[1]]), target := torch.tensor(data[2]))
    assert report.chosen == "consensus"
    np.testing.assert_allclose(fomo_shift.transform(report.predictor, target), np.load("moved.npy"), atol=1e-5)
    fomo_shift.save(report.predictor, "saved")
    assert command("evaluate saved target.npz") == command("evaluate m target.npz")


def test_a_trained_model_saves_training_again_if_it_fits(command, data, tmp_path):
    adapt = "adapt --source source.npz --target target.npz"
    command("train --source source.npz --out plain")
    command(f"{adapt} --out m1")
    command(f"{adapt} --out m2 --model plain")
    assert (tmp_path / "m1/weights.safetensors").read_bytes() == (tmp_path / "m2/weights.safetensors").read_bytes()
    assert "adapted already" in command(f"{adapt} --out m3 --model m1", 2)
    (tmp_path / "c.toml").write_text("head.c = 5")
    assert "head" in command(f"{adapt} --out m3 --model plain --config c.toml", 2)
    np.savez("source.npz", x=data[0], y=data[1])
    assert "classes" in command(f"{adapt} --out m3 --model plain", 2)


def test_train_needs_labels(command, data):
    np.save("bare.npy", data[0])
    assert "no labels" in command("train --source bare.npy --out m", 2)
