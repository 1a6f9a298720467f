import torch
from hypothesis import given
from hypothesis import strategies as st
from irg_sfod.pooling import aligned
from torchvision.ops import roi_align


@given(seed=st.integers(0, 999), counts=st.lists(st.integers(0, 4), min_size=1, max_size=3), samples=st.integers(1, 3))
def test_pooling_and_its_gradient_are_torchvisions(seed, counts, samples):
    torch.manual_seed(seed)
    maps = torch.randn(len(counts), 3, 6, 9, requires_grad=True)
    # Some boxes reach past the edges, and some are smaller than a pixel of the map.
    corners = [(60 * torch.rand(count, 2, 2) - 12).sort(1).values.flatten(1) for count in counts]
    ours, theirs = aligned(maps, corners, 0.25, 5, samples), roi_align(maps, corners, 5, 0.25, samples, aligned=True)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(pooled.square().sum(), maps) for pooled in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
