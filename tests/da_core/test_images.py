import shutil

import numpy as np
import pytest
import timm
import torch
from da_core import InputError
from da_core.data import images
from da_core.data.images import open_image
from da_core.data.samples import read_labelled, read_unlabelled
from da_core.models.encoder import Encoder
from PIL import Image
from torchvision.transforms import v2

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 11


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("palette.png", Image.fromarray(GREY).convert("P")),
        ("alpha.png", Image.fromarray(GREY).convert("RGBA")),
        ("cmyk.tif", Image.fromarray(GREY).convert("CMYK")),
        ("sixteen.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("twelve.tif", Image.fromarray((GREY * (4095 / 255)).round().astype(np.uint16))),
        ("float.tif", Image.fromarray(GREY.astype(np.float32) / 255)),
    ],
)
def test_every_mode_gives_the_same_pixels(tmp_path, name, image):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(open_image(tmp_path / name), np.dstack([GREY] * 3))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(np.asarray(open_image(tmp_path / "a.png"))[..., 0], GREY)


@pytest.mark.parametrize("read", [read_labelled, read_unlabelled])
def test_a_set_whose_images_would_be_scaled_differently_is_refused(tmp_path, read):
    def save(name, top):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(np.array([[0, top]], np.uint16)).save(tmp_path / name)

    save("a/bright.tif", 60_000), save("b/dim.png", 5_000), save("b/black.png", 0)
    assert len(read(tmp_path)) == 3
    save("b/dark.png", 4_000)  # on a scale of its own it would be the brightest of all
    with pytest.raises(InputError, match=r"dark\.png has values up to 4095 and .*bright\.tif up to 65535"):
        read(tmp_path)


def noise(path, seed):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8)).save(path)
    return path


def test_truncated_and_oversized_images_are_named(tmp_path, monkeypatch):
    (tmp_path / "cut.jpg").write_bytes(noise(tmp_path / "whole.jpg", 0).read_bytes()[:800])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        open_image(tmp_path / "cut.jpg")
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match=r"whole\.jpg: over the limit"):
        open_image(tmp_path / "whole.jpg")


def test_embeddings_equal_plain_timm(tmp_path, tiny_encoder):
    files = [noise(tmp_path / f"{seed}.png", seed) for seed in range(70)]
    network = timm.create_model(f"local-dir:{tiny_encoder}", pretrained=True, num_classes=0).eval()
    config = network.pretrained_cfg
    prepare = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(config["mean"], config["std"])])
    expected = network(torch.stack([prepare(open_image(file)) for file in files])).detach()
    np.testing.assert_allclose(Encoder(name=str(tiny_encoder), size=32).embed(files), expected, atol=1e-4)


def test_the_cache_follows_contents(tmp_path, tiny_encoder, monkeypatch):
    forwarded, forward = [], Encoder._forward
    monkeypatch.setattr(
        Encoder, "_forward", lambda self, files, device: forwarded.extend(files) or forward(self, files, device)
    )
    encoder, file = Encoder(name=str(tiny_encoder), size=32), noise(tmp_path / "a.bmp", 100)
    first = encoder.embed([file])
    np.testing.assert_array_equal(encoder.embed([shutil.copy(file, tmp_path / "copy.bmp"), file]), [first[0]] * 2)
    assert len(forwarded) == 1
    assert not np.allclose(encoder.embed([noise(file, 101)]), first)  # the same name and size
    assert len(forwarded) == 2


def test_a_model_notices_new_weights_in_its_encoder_folder(tmp_path, tiny_encoder):
    pinned = Encoder(name=str(shutil.copytree(tiny_encoder, tmp_path / "e")), size=32).pinned()
    timm.models.save_for_hf(timm.create_model("test_resnet"), tmp_path / "e", safe_serialization=True)
    with pytest.raises(InputError, match="not the weights"):
        pinned.embed([noise(tmp_path / "a.png", 0)])


def test_names_are_pinned_to_a_tag_and_wrong_ones_get_suggestions():
    assert Encoder(name="resnet18").pinned().name == "resnet18.a1_in1k"
    with pytest.raises(InputError, match="Try: vit_base_patch14_dinov2"):
        Encoder(name="dinov2").pinned()
