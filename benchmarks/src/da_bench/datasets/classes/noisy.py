"""Another classification layout, with classes withheld from each domain and the source's labels corrupted."""

from dataclasses import replace

import numpy as np
from da_core import InputError
from da_core.data.samples import read_labelled
from da_core.settings import Settings, validated
from noisy_unida.protocol import SPLITS, ClassSplit, corrupt

from da_bench.datasets import Request, TaskFiles, builder
from da_bench.datasets.classes.subsets import fold_of, write_subset


class Protocol(Settings):
    """`split` is a name in `noisy_unida.protocol.SPLITS`, or lists the common and the source-private classes."""

    layout: str = "classes"
    split: str | ClassSplit
    noise: str


def build(request: Request) -> TaskFiles:
    protocol, scratch = validated(Protocol, request.options, "options"), request.scratch
    if not (split := SPLITS.get(protocol.split) if isinstance(protocol.split, str) else protocol.split):
        raise InputError(f"There is no class split {protocol.split!r}. Choose one of: {', '.join(SPLITS)}.")
    (whole := scratch / "whole").mkdir()
    files = builder(protocol.layout)(replace(request, options={}, scratch=whole))
    home, away = read_labelled(files.source), read_labelled(files.test)
    if missing := set(split.source) - set(home.classes):
        raise InputError(f"{files.source}: lacks the classes {', '.join(sorted(missing))}. Check the split.")

    position = np.array([split.source.index(name) if name in split.source else -1 for name in home.classes])[
        home.labels
    ]
    rows = np.flatnonzero(position >= 0)
    noisy = np.array(split.source)[corrupt(position[rows], len(split.source), protocol.noise, seed=0)]
    names, fold = np.array(away.classes)[away.labels], fold_of(away)
    shown, common = ~np.isin(names, split.source_private), np.isin(names, split.common)
    target = write_subset(away, np.flatnonzero(shown), scratch / "target")
    # The ceiling learns the common classes from clean target labels, and must still reject the others.
    supervised = [
        (
            write_subset(away, np.flatnonzero(common & (fold != index)), scratch / f"train-{index}"),
            write_subset(away, np.flatnonzero(shown & (fold == index)), scratch / f"held-out-{index}"),
        )
        for index in np.unique(fold)
    ]
    return TaskFiles(write_subset(home, rows, scratch / "source", noisy), target, target, supervised)
