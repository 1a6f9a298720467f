import numpy as np
import pytest


class World:
    """Four Gaussian classes in 40 dimensions. A new site moves them all together, and each a little on its own."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.means = self.random.normal(size=(4, 40)) * 0.7
        self.site = self.random.normal(size=40) * 2 + self.random.normal(size=(4, 40)) * 0.5

    def draw(self, rows, mix=None, shifted=False):
        labels = self.random.choice(4, rows, p=mix)
        x = self.means[labels] + self.random.normal(size=(rows, 40)) + shifted * self.site[labels]
        return x.astype("f4"), labels


@pytest.fixture
def make_world():
    return World
