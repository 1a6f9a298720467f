"""GUES as its paper and code state it, with OpenCV's saliency."""

import cv2
import numpy as np
import torch
from da_core.data import Array
from torch import Tensor, nn

MEAN, STD = torch.tensor([0.485, 0.456, 0.406])[:, None, None], torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def saliency(image: Array) -> Array:
    """OpenCV's map of one RGB image, from 0 to 255."""
    finder = cv2.saliency.StaticSaliencyFineGrained_create()  # type: ignore[attr-defined,unused-ignore]
    return np.rint(255 * finder.computeSaliency(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[1]).astype(np.uint8)


def saliency_target(image: Array, side: int) -> Array:
    image = cv2.resize(image, (512, 512))
    image = cv2.addWeighted(image, 4, cv2.GaussianBlur(image, (0, 0), 512 / 30), -4, 128)
    image[np.hypot(*(np.indices((512, 512)) - 255.5)) > 250] = 128
    return cv2.resize(saliency(image), (side, side), interpolation=cv2.INTER_AREA) / np.float32(255)


def step(vae: nn.Module, optimiser: torch.optim.Optimizer, images: Array, maps: Tensor, noise: Tensor) -> Array:
    """One update on square images, then the images that the grader gets. `noise` holds ε for both passes."""
    x, g = (torch.tensor(images).permute(0, 3, 1, 2) / 255 - MEAN) / STD, (maps - MEAN) / STD
    delta, mu, v = vae(x, noise[0])
    kl = 0.5 * torch.sum(mu**2 + v.exp() - v - 1) / len(x)
    error = 0.5 * torch.sum((0.8 * x + 0.2 * delta - g) ** 2) / len(x)
    optimiser.zero_grad()
    (kl + 1e-4 * error).backward()
    nn.utils.clip_grad_norm_(vae.parameters(), 20_000)
    optimiser.step()
    with torch.no_grad():
        edited = (0.8 * x + 0.2 * vae(x, noise[1])[0]) * STD + MEAN
    return (255 * edited).clamp(0, 255).round().byte().permute(0, 2, 3, 1).numpy()
