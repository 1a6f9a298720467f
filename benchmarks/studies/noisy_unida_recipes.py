"""noisy-unida's recipes on the six Office tasks, from frozen DINOv2-S embeddings.

uv run python benchmarks/studies/noisy_unida_recipes.py OFFICE31_FOLDER NOISE…
"""

import sys
import tempfile
from itertools import permutations
from pathlib import Path

import noisy_unida
import numpy as np
from da_bench.datasets import Request, TaskFiles, builder
from da_core import Options
from da_core.data.samples import embedded, read_labelled
from da_core.models.encoder import Encoder

DOMAINS = ("amazon", "dslr", "webcam")
SHORT_PAPER = Options(recipe="paper", settings={"divergence": {"steps": 1000}})
# Each row's options, and whether it sees the target.
ROWS = {
    "source only, confidence threshold": (SHORT_PAPER, False),
    "paper": (SHORT_PAPER, True),
    "source only, cleaned labels and prototypes": (Options(), False),
    "default": (Options(), True),
    "divergence": (Options(recipe="divergence"), True),
}


def scores(files: TaskFiles, options: Options, adapts: bool) -> list[float]:
    if adapts:
        model = noisy_unida.adapt(files.source, files.target, options=options).predictor
    else:
        model = noisy_unida.train(files.source, options=options)
    metrics = noisy_unida.evaluate(model, files.test).metrics
    return [metrics["accuracy"], metrics["h_score"]]


with tempfile.TemporaryDirectory() as root:
    for domain in DOMAINS:
        data = read_labelled(Path(sys.argv[1], domain))
        np.savez(Path(root, domain), x=embedded(data.inputs, Encoder(), "auto"), y=np.array(data.classes)[data.labels])
    for noise in sys.argv[2:]:
        protocol = {"split": "office", "noise": noise}
        tasks = [
            builder("noisy")(Request(Path(root), source, target, protocol, Path(tempfile.mkdtemp(dir=root))))
            for source, target in permutations(DOMAINS, 2)
        ]
        for name, row in ROWS.items():
            accuracy, h_score = np.mean([scores(files, *row) for files in tasks], axis=0)
            print(f"{noise} | {name} | {accuracy:.1f} / {h_score:.1f}", flush=True)
