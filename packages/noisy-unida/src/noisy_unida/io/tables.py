"""What a data owner gets beside the model: doubtful labels, how labels get confused, and the new things."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from da_core.data import Array, Labelled
from da_core.data.tables import write_table
from da_core.models.linalg import unit

from noisy_unida.default.clustering import similar_groups
from noisy_unida.default.label_noise import Cleaned
from noisy_unida.model import Judgement


def suspect_rows(source: Labelled[object, Array], cleaned: Cleaned) -> list[dict[str, object]]:
    doubt, likely = cleaned.doubt, cleaned.posterior.argmax(1)
    return [
        {
            "id": source.inputs.ids[row],
            "label": source.classes[source.labels[row]],
            "likely_label": source.classes[likely[row]],
            "probability_wrong": round(float(doubt[row]), 4),
        }
        for row in cleaned.suspects
    ]


def unknown_groups(judgement: Judgement) -> list[Array]:
    """The rows of the unknown samples, group by group: the largest first, and in each the most typical first."""
    rows = np.flatnonzero(judgement.unknown)
    z = unit(judgement.features[rows])
    groups = similar_groups(z)
    members = (np.flatnonzero(groups == group) for group in range(groups.max(initial=-1) + 1))
    return [rows[own[np.argsort(-z[own] @ z[own].mean(0), kind="stable")]] for own in members]


def write_label_findings(folder: Path, source: Labelled[object, Array], cleaned: Cleaned, kind: str) -> None:
    suspects = (list(row.values()) for row in suspect_rows(source, cleaned))
    write_table(folder / f"suspects.{kind}", ["id", "label", "likely_label", "probability_wrong"], suspects)
    shares = ([name, *row] for name, row in zip(source.classes, cleaned.transition.round(4).tolist(), strict=True))
    write_table(folder / f"transition.{kind}", ["true_class", *source.classes], shares)


def write_unknown(folder: Path, ids: Sequence[str], groups: list[Array], kind: str) -> None:
    write_table(
        folder / f"unknown.{kind}", ["id", "group"], ([ids[row], n] for n, rows in enumerate(groups, 1) for row in rows)
    )
