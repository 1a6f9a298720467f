import json

import numpy as np
import pytest
import timm
import torch
from da_core import InputError
from da_core.models.backbones import crops
from da_core.models.encoder import Encoder
from PIL import Image


def grey_images(folder, levels, size):
    for level in levels:
        Image.new("RGB", size, (level,) * 3).save(folder / f"{level}.png")
    return [folder / f"{level}.png" for level in levels]


def saved(folder, name, **options):
    torch.manual_seed(0)
    network = timm.create_model(name, **options).eval()
    timm.models.save_for_hf(network, folder, safe_serialization=True)
    return network


def test_a_local_encoder_gives_its_own_embeddings_at_its_own_size(tmp_path):
    network = saved(tmp_path / "vit", "test_vit", global_pool="avg", num_classes=5)
    config = network.pretrained_cfg
    pixels = (torch.tensor([[40.0], [200.0]]) / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    features = network.forward_features(pixels[..., None, None].expand(-1, *config["input_size"]))
    encoder = Encoder(name=str(tmp_path / "vit"))
    assert encoder.size == config["input_size"][1] != 224
    found = encoder.embed(grey_images(tmp_path, [40, 200], (50, 50)))
    np.testing.assert_allclose(found, network.forward_head(features, pre_logits=True).detach(), atol=1e-4)


def test_weights_that_do_not_fit_the_config_are_refused(tmp_path):
    saved(tmp_path, "test_vit", depth=7)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_args": {}}))
    with pytest.raises(InputError, match=r"blocks\.6"):
        Encoder(name=str(tmp_path)).backbone()


def test_a_model_cards_name_is_the_timm_name():
    assert Encoder(name="hf-hub:timm/resnet18.a1_in1k").pinned() == Encoder(name="resnet18").pinned()


def test_the_side_of_a_wide_image_is_seen_except_by_an_encoder_of_format_1(tiny_encoder, tmp_path):
    pixels = np.zeros((32, 160, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    pixels[:, :30] = 255
    Image.fromarray(pixels).save(tmp_path / "b.png")
    values, files = {"name": str(tiny_encoder), "size": 32}, sorted(tmp_path.iterdir())
    assert not np.allclose(*Encoder(**values).embed(files))
    np.testing.assert_allclose(*Encoder.stored(values, tmp_path).embed(files), atol=1e-6)


def test_an_encoder_is_found_again_when_it_moved_with_its_model(tmp_path):
    saved(tmp_path / "old/encoder", "test_resnet")
    values = Encoder(name=str(tmp_path / "old/encoder")).pinned().model_dump()
    (tmp_path / "old").rename(tmp_path / "new")
    assert Encoder.stored(values, tmp_path / "new/model").pinned().name == str(tmp_path / "new/encoder")


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-200] + bytes(200), lambda _: b"x" * 9])
def test_a_damaged_cache_costs_only_time(tiny_encoder, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("DA_CACHE", str(tmp_path / "cache"))
    encoder, files = Encoder(name=str(tiny_encoder), size=32), grey_images(tmp_path, range(0, 250, 10), (8, 8))
    expected = encoder.embed(files)
    (cache,) = (tmp_path / "cache").rglob("*.sqlite")
    cache.write_bytes(damage(cache.read_bytes()))
    np.testing.assert_allclose(encoder.embed(files), expected, atol=1e-5)


def test_the_middle_crop_rounds_an_odd_margin_down():
    pixels = np.arange(75, dtype=np.uint8).reshape(5, 5, 3)
    assert crops([Image.fromarray(pixels)], 2, augment=False).tolist() == [pixels[1:3, 1:3].tolist()]
