import numpy as np
import pytest
import timm
import torch
from da_core.models.backbones import crops, normalising_in_place
from PIL import Image


@pytest.mark.parametrize("name", ["test_resnet", "seresnext26d_32x4d", "densenet121"])
@torch.no_grad()
def test_normalising_in_place_keeps_the_result(name):
    torch.manual_seed(0)
    network, x = timm.create_model(name, num_classes=0), torch.randn(2, 3, 64, 64)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                values.uniform_(0.5, 1.5)
    expected = network.eval()(x)
    torch.testing.assert_close(normalising_in_place(network)(x), expected, atol=1e-4, rtol=1e-4)


def test_the_middle_crop_rounds_an_odd_margin_down():
    pixels = np.arange(75, dtype=np.uint8).reshape(5, 5, 3)
    assert crops([Image.fromarray(pixels)], 2, augment=False).tolist() == [pixels[1:3, 1:3].tolist()]
