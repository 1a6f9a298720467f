"""3 × 3 convolutions with a quarter of the multiplications: F(4 × 4, 3 × 3) of Lavin and Gray (2016)."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_DATA = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OUTPUT = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_INTO, _BACK = torch.kron(_DATA, _DATA), torch.kron(_OUTPUT, _OUTPUT)
# With fewer channels the transforms cost what the products save; with more, the kernels outgrow the cache.
CHANNELS = range(128, 257)


def with_winograd(network: nn.Module) -> nn.Module:
    """A frozen network on a CPU, in which each plain 3 × 3 convolution that gains by it now runs this way."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.bias is None and layer.in_channels in CHANNELS:
            form = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode)
            if form == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
                kernels = torch.einsum("ai,bj,ocij->abco", _KERNEL, _KERNEL, layer.weight.detach())
                layer.forward = partial(_convolved, kernels.flatten(0, 1).contiguous())  # type: ignore[method-assign]
    return network


def _convolved(kernels: Tensor, x: Tensor) -> Tensor:
    """Each 6 × 6 tile of the input gives 4 × 4 of the output."""
    _, channels, height, width = x.shape
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
    products = (_INTO @ tiles.reshape(36, -1)).view(36, -1, channels) @ kernels
    out = (_BACK @ products.view(36, -1)).view(4, 4, *tiles.shape[2:5], -1).permute(2, 3, 0, 4, 1, 5)
    return out.flatten(3, 4).flatten(1, 2)[:, :height, :width].contiguous().permute(0, 3, 1, 2)
