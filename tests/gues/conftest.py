import numpy as np
import pytest
from gues.synthetic import Camera, fundus
from scipy.special import softmax


@pytest.fixture(scope="session")
def eyes():
    """150 synthetic images and their grades."""
    random = np.random.default_rng(0)
    grades = random.permutation(np.arange(150) % 5)
    return np.stack([fundus(grade, Camera(), random) for grade in grades]), grades


@pytest.fixture(scope="session")
def noisy_grader(eyes):
    """Knows each image's grade in any mirror image, and errs anew for each view."""
    images, grades = eyes
    known = {int(image.sum()): grade for image, grade in zip(images, grades, strict=True)}
    assert len(known) == len(images)

    def grader(batch, noise=0.8):
        errors = [np.random.default_rng(image[100:104, 60:70].ravel()).normal(0, noise) for image in batch]
        severity = np.array([known[int(image.sum())] for image in batch]) + errors
        return softmax(-((severity[:, None] - np.arange(5)) ** 2) / 1.5, axis=1)

    return grader
