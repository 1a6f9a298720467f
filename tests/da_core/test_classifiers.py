"""The oracle is always the library's own way: its transform, then its network."""

import numpy as np
import pytest
import timm
import torch
from da_core import InputError
from da_core.models.classifiers import Classifier, load_classifier
from da_core.models.encoder import Encoder
from da_core.models.preprocessing import Preprocessing
from PIL import Image
from torch import nn
from torchvision import models
from torchvision.transforms import v2

RANDOM = np.random.default_rng(1)
SIZES = [(40, 40), (200, 77), (33, 150), (64, 71), (45, 38)]
IMAGES = [Image.fromarray(RANDOM.integers(0, 256, (9, 9, 3), np.uint8)).resize(size) for size in SIZES]
TO_FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
PLAIN = v2.Compose([v2.Resize((16, 16)), *TO_FLOATS])


def answers(classifier):
    return classifier.probabilities(np.stack([classifier.preprocessing.pixels(image) for image in IMAGES]))


@pytest.mark.parametrize(
    "transform",
    [
        models.ResNet18_Weights.DEFAULT.transforms(crop_size=32, resize_size=37),
        timm.data.create_transform(48, crop_pct=0.9, interpolation="bicubic"),
        timm.data.create_transform(48, crop_pct=0.95, crop_mode="squash"),
        timm.data.create_transform(48, crop_pct=1.0, crop_mode="border"),
        timm.data.create_transform((32, 64), crop_pct=0.875),
        v2.Compose([v2.ToImage(), v2.Resize((24, 40)), lambda x: x.flip(0) - 100.0]),
    ],
)
def test_preprocessing_repeats_a_transform_on_images_of_any_shape(transform):
    found = Preprocessing.of(transform, "it")
    for image in IMAGES:
        np.testing.assert_allclose(
            found.normalised(torch.tensor(found.pixels(image))[None])[0], transform(image), atol=1e-4
        )


@pytest.mark.parametrize("steps", [[v2.RandomResizedCrop(16, (0.1, 0.5))], [v2.Resize(16)], [PLAIN, lambda x: x**3]])
def test_preprocessing_that_cannot_be_repeated_is_refused(steps):
    torch.manual_seed(0)
    with pytest.raises(InputError, match="--preprocess"):
        Preprocessing.of(v2.Compose([*steps, *TO_FLOATS]), "it")


@pytest.mark.parametrize(("name", "channels"), [("test_resnet", 3), ("test_vit", 3), ("test_efficientnet", 1)])
def test_a_timm_folder_gives_its_own_answers_and_comes_back_as_it_was(tmp_path, name, channels):
    network = timm.create_model(name, num_classes=3, in_chans=channels).eval().requires_grad_(False)
    network.pretrained_cfg |= {"mean": (0.4, 0.5, 0.6)[:channels], "std": (0.2, 0.3, 0.4)[:channels]}
    timm.models.save_for_hf(network, tmp_path / "in", {"label_names": ["b", "a", "b"]}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    grey = [image.convert("L") for image in IMAGES]
    seen = grey if channels == 1 else IMAGES
    classifier = load_classifier(tmp_path / "in")
    pixels = np.stack([classifier.preprocessing.pixels(image.convert("RGB")) for image in seen])
    expected = network(torch.stack([transform(image) for image in seen])).softmax(1)
    np.testing.assert_allclose(classifier.probabilities(pixels), expected, atol=1e-5)
    assert classifier.classes == ("b (0)", "a", "b (2)")
    classifier.save(tmp_path / "out")
    np.testing.assert_array_equal(answers(load_classifier(tmp_path / "out")), answers(classifier))


@pytest.fixture(scope="module", params=["ViT", "ResNet"])
def transformers_folder(request, tmp_path_factory):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("transformers")
    sizes = {
        "ViT": {"image_size": 32, "hidden_size": 24, "num_hidden_layers": 2, "intermediate_size": 16},
        "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 24], "depths": [1, 1]},
    }
    config = getattr(transformers, f"{request.param}Config")(id2label={0: "cat", 1: "dog"}, **sizes[request.param])
    network = transformers.AutoModelForImageClassification.from_config(config).eval().requires_grad_(False)
    processor = (transformers.ViTImageProcessor if request.param == "ViT" else transformers.ConvNextImageProcessor)(
        size=32
    )
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, network(**processor(IMAGES, return_tensors="pt")).logits.softmax(1)


def test_a_transformers_folder_gives_its_own_answers_also_when_restored_or_saved(transformers_folder, tmp_path):
    folder, expected = transformers_folder
    (classifier := load_classifier(folder)).save(tmp_path)
    weights = {name: value.numpy() for name, value in classifier.network.state_dict().items()}
    restored = Classifier.restored(classifier.configs, weights, classifier.preprocessing, "it")
    for one in (classifier, restored, load_classifier(tmp_path)):
        np.testing.assert_allclose(answers(one), expected, atol=1e-6)
    assert classifier.classes == ("cat", "dog")


def test_a_transformers_folder_serves_as_an_encoder(transformers_folder, tmp_path):
    classifier, colour = load_classifier(transformers_folder[0]), Image.new("RGB", (50, 50), "teal")
    colour.save(tmp_path / "a.png")
    expected = classifier(torch.tensor(classifier.preprocessing.pixels(colour))[None])
    found = Encoder(name=str(transformers_folder[0]), size=32).embed([tmp_path / "a.png"])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_folder_runs_no_code(transformers_folder, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickle"):
        load_classifier(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((transformers_folder[0] / "model.safetensors").read_bytes())
    with pytest.raises(InputError, match="custom code"):
        load_classifier(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("ending", "probabilities"),
    [
        ([nn.Flatten(), nn.Linear(4, 3)], lambda out: out.softmax(1)),
        ([nn.Flatten(), nn.Linear(4, 3, bias=False), nn.Softmax(1)], lambda out: out),
        ([nn.Flatten(), nn.Linear(4, 1)], lambda out: torch.hstack([1 - out.sigmoid(), out.sigmoid()])),
        ([nn.Flatten(), nn.Linear(4, 1), nn.Sigmoid()], lambda out: torch.hstack([1 - out, out])),
        ([nn.Conv2d(4, 3, 1), nn.Flatten()], lambda out: out.softmax(1)),
        ([nn.Flatten(), nn.Softmax(1)], lambda out: out),
    ],
)
def test_a_plain_module_may_end_in_any_way(ending, probabilities):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout(), nn.AdaptiveAvgPool2d(1), *ending)
    found = answers(load_classifier(network, PLAIN))
    assert network.training
    expected = probabilities(network.eval()(torch.stack([PLAIN(image) for image in IMAGES])))
    np.testing.assert_allclose(found, expected.detach(), atol=1e-6)


def test_a_plain_modules_preprocessing_is_not_guessed():
    with pytest.raises(InputError, match="--preprocess"):
        load_classifier(nn.Linear(2, 2))


@pytest.mark.parametrize("side", [224, 30])
def test_an_odd_margin_is_cut_as_the_library_cuts_it(side):
    processor = pytest.importorskip("transformers").ConvNextImageProcessor(size=side)
    found = Preprocessing.of(processor, "it")
    for image in (IMAGES[0].resize((300 + extra, 211)) for extra in range(8)):
        expected = processor(image, return_tensors="pt")["pixel_values"]
        np.testing.assert_allclose(found.normalised(torch.tensor(found.pixels(image))[None]), expected, atol=1e-4)
