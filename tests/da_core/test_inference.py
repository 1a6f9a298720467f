"""The fast paths give the plain paths' answers."""

import threading

import numpy as np
import pytest
import timm
import torch
from da_core import InputError
from da_core.data.images import square_image
from da_core.models import devices
from da_core.models.backbones import on_pixels
from da_core.models.encoder import Encoder
from da_core.models.inference import Frozen
from da_core.training import decoding
from da_core.training.loading import Loader
from PIL import Image
from torch import nn

CPU, PIXELS = torch.device("cpu"), torch.rand(3, 32, 32, 3, generator=torch.Generator().manual_seed(1)) * 255


def with_statistics(network):
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.3), layer.running_var.uniform_(0.5, 2)
    return network.eval().requires_grad_(False)


class Misleading(nn.Module):
    """Its normalisation is listed after the convolution, but comes before it."""

    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3)

    def forward(self, pixels):
        return self.convolution(self.norm(pixels.permute(0, 3, 1, 2) / 255).relu()).mean((2, 3))


class Delicate(nn.Linear):
    """Its answer is a small difference of large numbers."""

    def forward(self, pixels):
        x = pixels.mean((1, 2))
        return super().forward(x + 1e5) - super().forward(0 * x + 1e5)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_a_resnet_is_folded_and_keeps_its_answers(bfloat16):
    torch.manual_seed(0)
    network = on_pixels(with_statistics(timm.create_model("test_resnet", num_classes=0, zero_init_last=False)))
    frozen = Frozen(network, (32, 32), CPU, bfloat16)
    assert frozen.bfloat16 == bfloat16
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in frozen.network.modules()) == 1  # after the deep stem
    np.testing.assert_allclose(frozen(PIXELS), network(PIXELS), atol=0.05 if bfloat16 else 1e-4)


class Viewing(nn.Conv2d):
    """It needs its channels first, which a single image would not show."""

    def forward(self, pixels):
        x = super().forward(pixels.permute(0, 3, 1, 2).contiguous() / 255)
        return x.view(len(x) * 4, -1).mean(1).view(len(x), 4).squeeze()


@pytest.mark.parametrize(
    ("make", "bfloat16"), [(Misleading, False), (lambda: Viewing(3, 4, 3), False), (lambda: Delicate(3, 8), True)]
)
def test_a_change_that_would_alter_the_answers_is_left_out(make, bfloat16):
    torch.manual_seed(0)
    network = with_statistics(make())
    np.testing.assert_allclose(Frozen(network, (32, 32), CPU, bfloat16)(PIXELS), network(PIXELS), atol=1e-5)


def test_many_images_go_through_onnx_runtime_with_the_same_answers():
    torch.manual_seed(0)
    network = on_pixels(with_statistics(timm.create_model("test_resnet", num_classes=0, zero_init_last=False)))
    frozen = Frozen(network, (32, 32), CPU, False)
    assert frozen.for_images(10) is frozen is not frozen.for_images(10**7)
    np.testing.assert_allclose(frozen.for_images(10**7)(PIXELS.byte()), network(PIXELS.byte()), atol=1e-4)


class Branching(nn.Conv2d):
    """A trace would hold the first image's brightness as a constant."""

    def forward(self, pixels):
        brightness = torch.tensor(pixels.mean((1, 2, 3)).tolist())[:, None]
        return super().forward(pixels.permute(0, 3, 1, 2) / 255).mean((2, 3)) * (brightness - 127)


def test_a_network_that_a_trace_gets_wrong_stays_in_torch():
    frozen = Frozen(Branching(3, 4, 3), (32, 32), CPU, False)
    assert frozen.for_images(10**7) is frozen


def test_each_precision_has_its_own_cache(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_processor_has_bfloat16", lambda: True)
    monkeypatch.delenv("DA_PRECISION", raising=False)
    Image.fromarray(PIXELS[0].byte().numpy()).save(file := tmp_path / "a.png")
    fast = (encoder := Encoder(name=str(tiny_encoder), size=32)).embed([file], "cpu")
    monkeypatch.setenv("DA_PRECISION", "float32")
    exact = encoder.embed([file], "cpu")
    assert 0 < np.linalg.norm(fast - exact) < 0.03 * np.linalg.norm(exact)
    monkeypatch.setenv("DA_PRECISION", "half")
    with pytest.raises(InputError, match="DA_PRECISION"):
        encoder.embed([file], "cpu")


def test_a_tensors_own_device_needs_no_name():
    assert not devices.uses_bfloat16(torch.device("mps:0"))


def test_the_loader_reads_ahead_keeps_the_order_and_starts_anywhere():
    ahead = threading.Event()
    loader = Loader.over(lambda item: (item == 3 and ahead.set()) or -item, range(7), 3)
    assert loader[0] == [0, -1, -2]
    assert ahead.wait(30)
    assert (loader[2], list(loader)) == ([-6], [[0, -1, -2], [-3, -4, -5], [-6]])


def picture(random, size=(90, 70)):
    return Image.fromarray(random.integers(60, 200, (5, 5, 3), np.uint8)).resize(size)


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))],
)
def test_the_device_decodes_what_pillow_decodes(device, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "DECODING_DEVICES", (device,))
    random, turned = np.random.default_rng(0), Image.Exif()
    turned[274] = 6
    picture(random).save(tmp_path / "plain.jpg")
    picture(random, size=(50, 120)).save(tmp_path / "tall.jpg", progressive=True)
    picture(random).save(tmp_path / "turned.jpg", exif=turned)
    picture(random).convert("CMYK").save(tmp_path / "print.jpg")
    picture(random).save(tmp_path / "other.png")
    files = sorted(tmp_path.iterdir())
    found = decoding.squares(files, 48, "whole", torch.device(device)).cpu().numpy().astype(int)
    gaps = np.abs(found - [square_image(file, 48) for file in files]).mean((1, 2, 3))
    assert (gaps.max() < 1.5, (gaps > 0).tolist()) == (True, [False, True, False, True, False])
    (cut := tmp_path / "cut.jpg").write_bytes((tmp_path / "plain.jpg").read_bytes()[:900])
    with pytest.raises(InputError, match=r"cut\.jpg"):
        decoding.squares([*files, cut], 48, "whole", torch.device(device))
