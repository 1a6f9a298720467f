"""Suspect labels against injected noise, beside cleanlab on the same embeddings.

uv run --with cleanlab python benchmarks/studies/suspect_labels.py OFFICE31_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from da_core.data import Array
from da_core.data.chunks import spread
from da_core.data.samples import embedded, read_labelled
from da_core.models.encoder import Encoder
from noisy_unida.default.label_noise import clean
from noisy_unida.protocol import SPLITS, corrupt
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, precision_score, recall_score
from sklearn.model_selection import cross_val_predict

CLASSES = SPLITS["office"].source


def ours(x: Array, given: Array) -> tuple[Array, Array]:
    cleaned = clean(x, given, len(CLASSES))
    return cleaned.posterior.argmax(1) != given, cleaned.doubt


def cleanlab(x: Array, given: Array, c: float) -> tuple[Array, Array]:
    centre, scale = spread(x)
    held_out = cross_val_predict(
        LogisticRegression(alpha=1 / c, max_iter=500), (x - centre) / scale, given, method="predict_proba"
    )
    return find_label_issues(given, held_out, n_jobs=1), -get_label_quality_scores(given, held_out)


def measure(wrong: Array, flagged: Array, doubt: Array) -> list[float]:
    return [precision_score(wrong, flagged), recall_score(wrong, flagged), average_precision_score(wrong, doubt)]


domains = []
for domain in ("amazon", "dslr", "webcam"):
    data = read_labelled(Path(sys.argv[1], domain))
    rows = [row for row, label in enumerate(data.labels) if data.classes[label] in CLASSES]
    truth = np.array([CLASSES.index(data.classes[label]) for label in data.labels[rows]])
    domains.append((embedded(data.inputs, Encoder(), "auto")[rows], truth))

print("precision, recall and average precision, as means over the three domains")
for noise in ("P20", "S20", "S45", "P45"):
    noisy = [(x, corrupt(truth, len(CLASSES), noise, seed=0), truth) for x, truth in domains]
    own = np.mean([measure(given != truth, *ours(x, given)) for x, given, truth in noisy], axis=0)
    # cleanlab gets the penalty that suits it best, chosen with the truth.
    tried = [[measure(given != truth, *cleanlab(x, given, c)) for x, given, truth in noisy] for c in (1e-4, 1e-3, 1e-2)]
    peer = max(np.mean(tried, axis=1), key=lambda scores: scores[2])
    print(noise, "noisy-unida", (100 * own).round(1), "cleanlab", (100 * peer).round(1))
