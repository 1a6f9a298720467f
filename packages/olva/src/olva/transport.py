"""Transport plans between two sets of slices. No gradient flows through a plan."""

import numpy as np
import torch
from torch import Tensor

from olva.losses import squared_distances


@torch.no_grad()
def exact_plan(source: Tensor, target: Tensor) -> Tensor:
    """γ = argmin Σ γ_ij ‖s_i − t_j‖² with uniform marginals, by network simplex."""
    import ot  # takes a second, which predict should not pay

    cost = squared_distances(source, target).cpu().double().nan_to_num(0, 0).numpy()
    return torch.from_numpy(ot.emd([], [], cost, numItermax=10**7)).to(source)


@torch.no_grad()
def unbalanced_plan(source: Tensor, target: Tensor) -> Tensor:
    """An entropic plan whose marginals may stray, so that slices which only one domain covers need no partner."""
    import ot

    cost = squared_distances(source, target).cpu().double().numpy()
    # The cap keeps exp(−cost / blur) above zero, so that an outlier still has partners to draw from.
    cost = np.minimum(cost / (cost.mean() or 1), 5)
    return torch.from_numpy(ot.sinkhorn_unbalanced(*map(ot.unif, cost.shape), cost, 0.03, 0.5, stopThr=1e-4)).float()
