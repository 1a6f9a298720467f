import pytest
import torch
from da_core.models.winograd import with_winograd


@pytest.mark.parametrize("size", [(1, 1), (4, 8), (7, 14)])
@pytest.mark.parametrize(
    ("options", "replaced"),
    [({}, True), ({"stride": 2}, False), ({"groups": 2}, False), ({"bias": True}, False), ({"padding": 2}, False)],
)
def test_convolutions_keep_their_results(size, options, replaced):
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(128, 6, 3, **{"padding": 1, "bias": False} | options), torch.randn(2, 128, *size)
    expected = layer(x)
    torch.testing.assert_close(with_winograd(layer)(x), expected, atol=5e-5, rtol=0)
    assert ("forward" in vars(layer)) == replaced
