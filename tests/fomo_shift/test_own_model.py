"""The user's own model. The images are synthetic: stripes that lie, stand or slant, under two lights."""

import shutil
import time

import fomo_shift
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from da_core import InputError
from da_core.models.classifiers import load_classifier
from fomo_shift.commands import main
from fomo_shift.maps import LowRank
from fomo_shift.network import colour
from fomo_shift.network.encoder import TorchNetwork
from fomo_shift.network.native import _folded
from fomo_shift.network.statistics import matched, measured, normalisation_layers
from PIL import Image
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn
from torchvision.transforms import v2

NAMES, SIDE = np.array(["lying", "standing", "slanting"]), 16
PLAIN = v2.Compose([v2.Resize((SIDE, SIDE)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


def stripes(count, seed, mix=None, dim=False):
    random = np.random.default_rng(seed)
    labels, (y, x) = random.choice(3, count, p=mix), np.indices((SIDE, SIDE))
    waves = np.sin(np.array([y, x, x + y])[labels] * 1.3 + random.uniform(0, 6, (count, 1, 1)))
    pixels = 128 + 60 * waves[..., None] + random.normal(0, 15, (count, SIDE, SIDE, 3))
    return (pixels * 0.2 + [190, 20, 90] if dim else pixels).clip(0, 255).astype(np.uint8), NAMES[labels]


def floats(images):
    return torch.tensor(images).permute(0, 3, 1, 2) / 255


def trained(network):
    (images, labels), optimiser = stripes(64, 0), torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(floats(images)), torch.tensor(labels[:, None] == NAMES).float()).backward()
        optimiser.step()
    return network.eval().requires_grad_(False)


def accuracy(model, images, labels):
    return np.mean(fomo_shift.predict(model, images).labels == labels)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    network, folder = trained(timm.create_model("test_resnet", num_classes=3)), tmp_path_factory.mktemp("own")
    config = {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0, "mean": (0, 0, 0), "std": (1, 1, 1)}
    timm.models.save_for_hf(
        network, folder, {"label_names": NAMES.tolist()}, safe_serialization=True, data_config=config
    )
    return folder, network


@pytest.mark.parametrize("mix", [None, [0.9, 0.1, 0]])
@pytest.mark.parametrize("source", [stripes(90, 1)[0], None], ids=["source", "no source"])
def test_without_a_shift_the_answers_are_the_networks_own(saved, mix, source):
    images, _ = stripes(90, 2, mix)
    report = fomo_shift.adapt(source, images, model=saved[0])
    said = fomo_shift.predict(report.predictor, images)
    assert (report.verdict, tuple(said.classes)) == ("unchanged", tuple(NAMES))
    np.testing.assert_allclose(said.scores, saved[1](floats(images)).softmax(1), atol=1e-5)


def test_a_new_light_with_a_new_mix_is_corrected_and_the_network_comes_back(saved, tmp_path, caplog):
    own, (target, _) = shutil.copytree(saved[0], tmp_path / "own"), stripes(120, 2, [0.7, 0.2, 0.1], dim=True)
    report = fomo_shift.adapt(stripes(90, 1), target, tmp_path / "model", model=own)
    shutil.rmtree(own)
    moved, later = (tmp_path / "model").rename(tmp_path / "moved"), stripes(60, 3, dim=True)
    assert all(check.passed for check in report.checks["statistics of all layers"])
    assert accuracy(moved / "source", *later) < 0.7 < 0.95 < accuracy(moved, *later)
    fomo_shift.export(moved, tmp_path / "back")
    back = timm.create_model(f"local-dir:{tmp_path / 'back'}", pretrained=True).eval().requires_grad_(False)
    np.testing.assert_allclose(back(floats(later[0])).softmax(1), fomo_shift.predict(moved, later[0]).scores, atol=1e-4)
    caplog.clear()
    fomo_shift.predict(moved, stripes(30, 4)[0])
    assert "unlike what the model" in caplog.text  # it no longer serves the old site
    with pytest.raises(InputError, match="adapted already"):
        fomo_shift.adapt(None, target, model=moved)


def test_the_command_needs_no_source(saved, tmp_path):
    (images, labels), (target, out) = stripes(60, 2, dim=True), (tmp_path / "target", tmp_path / "out")
    target.mkdir()
    for row, image in enumerate(images):
        Image.fromarray(image).save(target / f"{row}.png")
    assert main(["adapt", "--target", str(target), "--out", str(out)]) == 2
    assert main(["adapt", "--model", str(saved[0]), "--target", str(target), "--out", str(out)]) == 0
    assert accuracy(out, images, labels) > 0.9


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_efficientnet", "test_efficientnet_gn", "test_convnext", "test_vit"]
)
def test_matching_gives_every_kind_of_layer_the_moments_of_its_goal(name):
    torch.manual_seed(0)
    network = timm.create_model(name, **({"img_size": 32, "patch_size": 8} if "vit" in name else {}))
    doubled = v2.Compose([v2.Resize((32, 32)), *PLAIN.transforms[1:]])
    classifier, even = load_classifier(network, doubled), np.full(32, 1 / 32)
    home, away = (stripes(32, seed)[0].repeat(2, 1).repeat(2, 2) for seed in (1, 2))
    away = 255 - away // 2
    layers = normalisation_layers(classifier)[:3]
    goals = [moments.mixed(even) for moments in measured(classifier, layers, [home])[0]]
    moved, _ = matched(classifier, layers, goals, [away], 1)
    before, after = (
        sum(found.mixed(even).gap(goal) for found, goal in zip(measured(one, layers, [away])[0], goals, strict=True))
        for one in (classifier, moved)
    )
    assert len(layers) == 3
    assert after < before / 50


def test_colour_correction_undoes_a_change_of_contrast_and_tint():
    network = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(128, 3))
    classifier, home = load_classifier(network, PLAIN), np.random.default_rng(0).uniform(0, 255, (20, SIDE, SIDE, 3))
    away = home * [0.6, 0.9, 0.7] + [70, 10, 40]
    moved = colour.recoloured(classifier, "network.0", colour.colours([away]), colour.colours([home]), 1)
    np.testing.assert_allclose(moved(torch.tensor(away)), classifier(torch.tensor(home)), atol=0.02)


def test_a_linear_correction_folds_into_the_last_layer(saved):
    network, random = TorchNetwork(load_classifier(saved[0])), np.random.default_rng(0)
    width = len(network.classifier.head.weights)
    correction = LowRank(*(random.normal(size=shape) for shape in (width, (width, 2), (2, width), width)))
    rows, folded = random.normal(size=(5, width)), _folded(correction, network)
    expected = saved[1].fc(torch.tensor(correction(rows)).float())
    np.testing.assert_allclose(rows @ folded["fc.weight"].T + folded["fc.bias"], expected, atol=1e-3)


def test_a_plain_module_predicts_and_exports_without_its_code(tmp_path):
    import onnxruntime

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network, (images, labels) = trained(nn.Sequential(*layers, nn.Linear(8, 3))), stripes(60, 2, dim=True)
    own = {"model": network, "preprocess": PLAIN, "classes": ",".join(NAMES)}
    with pytest.raises(InputError, match="--source"):
        fomo_shift.adapt(None, images, **own)
    fomo_shift.adapt(stripes(60, 1)[0], images, tmp_path / "model", **own)
    assert (
        accuracy(tmp_path / "model/source", images, labels) < 0.6 < 0.8 < accuracy(tmp_path / "model", images, labels)
    )
    fomo_shift.export(tmp_path / "model", tmp_path / "model.onnx")
    larger = images.repeat(2, 1).repeat(3, 2)
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": larger})[0]
    np.testing.assert_allclose(found, fomo_shift.predict(tmp_path / "model", larger).scores, atol=0.02)


@pytest.mark.parametrize("last", [LogisticRegression(), KNeighborsClassifier(algorithm="brute")])
def test_a_pipeline_takes_its_columns_by_name_and_is_stored(make_world, tmp_path, last):
    world, columns = make_world(), [f"c{column}" for column in range(40)]
    (x, y), (target, truth) = world.draw(300), world.draw(300, shifted=True)
    x, target = (pd.DataFrame(rows, columns=columns) for rows in (x, target))
    pipeline = make_pipeline(StandardScaler(), last).fit(x, NAMES.take(y, mode="clip"))
    fomo_shift.adapt(x[columns[::-1]], target, tmp_path / "model", model=pipeline)
    own = fomo_shift.predict(tmp_path / "model/source", target)
    np.testing.assert_allclose(own.scores, pipeline.predict_proba(target), atol=1e-4)
    assert accuracy(tmp_path / "model", target, NAMES.take(truth, mode="clip")) > 0.85


def test_a_pipeline_with_code_of_its_own_must_be_named_again(make_world, tmp_path):
    x, y = make_world().draw(100)
    pipeline = make_pipeline(FunctionTransformer(lambda rows: np.tanh(rows)), LogisticRegression()).fit(x, y)
    fomo_shift.adapt(x, x, tmp_path / "model", model=pipeline)
    with pytest.raises(InputError, match="--head"):
        fomo_shift.predict(tmp_path / "model", x)
    np.testing.assert_allclose(
        fomo_shift.predict(tmp_path / "model", x, head=pipeline).scores, pipeline.predict_proba(x)
    )


class Mil(nn.Module):
    """As TRIDENT's do, it takes a batch of bags. As CLAM does, it answers with more than logits."""

    def __init__(self):
        super().__init__()
        self.attend, self.classify = nn.Linear(40, 1), nn.Linear(40, 2)

    def forward(self, bags):
        attention = self.attend(bags).softmax(1)
        return self.classify((attention * bags).sum(1)), attention


def test_a_head_of_slides_gets_every_corrected_tile(make_world, tmp_path):
    world, head = make_world(), Mil().requires_grad_(False)
    for site in ("source", "target"):
        (tmp_path / site).mkdir()
        for slide in range(20):
            np.save(tmp_path / site / f"{slide:02}.npy", world.draw(20 + slide, shifted=site == "target")[0])
    report = fomo_shift.adapt(tmp_path / "source", tmp_path / "target", tmp_path / "model", model=head)
    bags = fomo_shift.transform(tmp_path / "model", tmp_path / "target")
    expected = [head(torch.tensor(tiles)[None])[0][0].softmax(0) for tiles in bags]
    assert report.verdict == "adapted"
    np.testing.assert_allclose(fomo_shift.predict(tmp_path / "model", tmp_path / "target").scores, expected, atol=1e-5)


def test_a_pickle_is_not_opened(tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "model.pt")
    with pytest.raises(InputError, match="can run code"):
        fomo_shift.adapt(None, stripes(20, 0)[0], model=tmp_path / "model.pt")


def test_the_way_from_a_network_to_a_verified_one_and_to_one_that_has_learned(saved, tmp_path):
    (images, labels), source = stripes(60, 2, dim=True), stripes(60, 1)
    fomo_shift.adapt(source, images, tmp_path / "model", model=saved[0])
    sheet = {name: labels[int(name)] for name in fomo_shift.pick(tmp_path / "model", images, count=30)}
    assert fomo_shift.verify(tmp_path / "model", images, labels=sheet, out=tmp_path / "verified").decision == "better"
    fomo_shift.adapt(source, images, tmp_path / "taught", model=tmp_path / "model/source", labels=sheet)
    assert min(accuracy(tmp_path / name, images, labels) for name in ("verified", "taught")) > 0.9


def test_a_function_makes_a_linear_pipeline_that_can_be_exported(make_world, tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.chdir(tmp_path)
    x, y = make_world().draw(100)
    np.savez("rows.npz", x=x, y=y)
    (tmp_path / "my_pipeline.py").write_text(
        "import numpy as np\nfrom sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Lda\n"
        "def fitted():\n    with np.load('rows.npz') as rows:\n        return Lda().fit(rows['x'], rows['y'])"
    )
    assert main(["adapt", "rows.npz", "rows.npz", "model", "--model", "my_pipeline:fitted"]) == 0
    assert main(["export", "model", "--out", "model.onnx"]) == 0
    found = onnxruntime.InferenceSession("model.onnx").run(None, {"rows": x})[0]
    np.testing.assert_allclose(found, LinearDiscriminantAnalysis().fit(x, y).predict_proba(x), atol=1e-4)


def test_an_onnx_head_of_slides_must_take_any_number_of_tiles(make_world, tmp_path):
    from onnx import TensorProto, helper, save

    world = make_world()
    for slide in range(12):
        (tmp_path / "slides").mkdir(exist_ok=True)
        np.save(tmp_path / f"slides/{slide:02}.npy", world.draw(5 + slide)[0])

    def adapted(tiles):
        pool = helper.make_node("ReduceMax", ["bag"], ["logits"], axes=[1], keepdims=0)
        shapes = {"bag": [1, tiles, 40], "logits": [1, 40]}
        ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in shapes.items())
        graph, opset = helper.make_graph([pool], "max", *ports), helper.make_opsetid("", 17)
        save(helper.make_model(graph, opset_imports=[opset], ir_version=10), tmp_path / "head.onnx")
        return fomo_shift.adapt(tmp_path / "slides", tmp_path / "slides", model=tmp_path / "head.onnx").predictor

    expected = softmax(np.load(tmp_path / "slides/00.npy").max(0))
    np.testing.assert_allclose(fomo_shift.predict(adapted("N"), tmp_path / "slides").scores[0], expected, atol=1e-6)
    with pytest.raises(InputError, match="dynamic"):
        adapted(5)


def test_a_module_that_keeps_state_is_never_run_by_two_threads(tmp_path, monkeypatch):
    class Remembering(nn.Linear):
        def forward(self, x):
            self.seen = x.mean((2, 3))
            time.sleep(0.01)
            return super().forward(self.seen).tanh()

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr("fomo_shift.network.encoder.BATCH_PIXELS", {"cpu": 2 * SIDE**2, "other": 0})
    module, images = Remembering(3, 4).requires_grad_(False), stripes(12, 0)[0]
    for row, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{row:02}.png")
    found = TorchNetwork(load_classifier(module, PLAIN)).embed(sorted(tmp_path.iterdir()), "cpu")
    np.testing.assert_allclose(found, module(floats(images)), atol=1e-5)


def test_in_bfloat16_an_adapted_network_gives_the_same_labels_and_an_unchanged_one_the_same_scores(saved, monkeypatch):
    monkeypatch.setattr("da_core.models.devices._processor_has_bfloat16", lambda: True)
    images = stripes(40, 2, dim=True)[0]
    adapted = fomo_shift.adapt(None, images, model=saved[0]).predictor
    exact = [fomo_shift.predict(model, images) for model in (adapted, adapted.history.source)]
    monkeypatch.delenv("DA_PRECISION")
    fast, own = (fomo_shift.predict(model, images) for model in (adapted, adapted.history.source))
    assert fast.labels.tolist() == exact[0].labels.tolist()
    assert 0 < np.abs(fast.scores - exact[0].scores).max() < 0.05
    np.testing.assert_array_equal(own.scores, exact[1].scores)
