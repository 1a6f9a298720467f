"""Divergence optimisation on a synthetic 2-D problem: python docs/examples/toy_problem.py OUT.png"""

import sys

import numpy as np
import torch
from da_core import Options
from da_core.plots import panels
from noisy_unida.learner import learn
from noisy_unida.protocol import corrupt
from noisy_unida.recipes import Divergence

random = np.random.default_rng(0)
centres = np.array([[-3, 0], [3, 0], [0, 4.5], [0, -4.5]])
# The source has classes 0, 1 and 2, with a fifth of its labels wrong. The target has 0, 1 and the new class 3.
classes = np.repeat([0, 1, 2], 100)
source, labels = random.normal(centres[classes], 0.7), corrupt(classes, 3, "S20", seed=0)
target = random.normal(centres[np.repeat([0, 1, 3], 100)], 0.7) + np.array([0.4, 0.3])

grid = np.stack(np.meshgrid(*[np.linspace(-7, 7, 200)] * 2), axis=2)
settings = Divergence(steps=1200, hidden=64, feature_rate=1)
figure, axes = panels(2, 2, 4, 3.8)
for row, (name, unlabelled) in enumerate((("Source only", None), ("Divergence optimisation", target))):
    learner, _ = learn(source, labels, 3, unlabelled, 0.2, settings, None, Options())
    features = learner.features(grid.reshape(-1, 2), "cpu")
    regions = learner.network.heads(torch.from_numpy(features)).argmax(2).numpy()
    unknown = learner.judge(features)[1].reshape(200, 200) > 0
    for head, panel in enumerate(axes[2 * row : 2 * row + 2]):
        colours = {"cmap": "tab10", "vmin": 0, "vmax": 10}
        panel.imshow(regions[head].reshape(200, 200), origin="lower", extent=(-7, 7, -7, 7), alpha=0.25, **colours)
        panel.contourf(*grid.transpose(2, 0, 1), unknown, [0.5, 1], colors="grey", alpha=0.4)
        panel.scatter(*source.T, c=labels, s=10, **colours)
        panel.scatter(*target.T, c="black", s=8, marker="x", linewidths=0.6)
        panel.set(title=f"{name}: head {head + 1}", xticks=[], yticks=[])
    rejected = learner.judge(learner.features(target, "cpu"))[1] > 0
    print(
        f"{name}: unknown are {rejected[200:].mean():.0%} of the new class and {rejected[:200].mean():.0%} of the rest"
    )
figure.savefig(sys.argv[1], dpi=80)
