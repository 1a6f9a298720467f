"""k-means, for any number of rows."""

import warnings

import numpy as np
from da_core.data import Array


def kmeans(rows: Array, count: int, seed: int) -> Array:
    """Each row's cluster, numbered without gaps."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than clusters
        labels = KMeans(min(max(count, 1), len(rows)), n_init=1, max_iter=20, random_state=seed).fit_predict(rows)
    return np.unique(labels, return_inverse=True)[1]
