"""What a data owner gets beside the model: doubtful labels, how labels get confused, and the new things."""

from collections.abc import Iterable, Sequence

from da_core.data import Array, Labelled

from noisy_unida.default.label_noise import Cleaned

type Tables = dict[str, tuple[Sequence[str], Iterable[Sequence[object]]]]
SUSPECT_COLUMNS = ("id", "label", "likely_label", "probability_wrong")


def suspect_rows(source: Labelled[object, Array], cleaned: Cleaned) -> list[tuple[str, str, str, float]]:
    ids, names, doubt, likely = source.inputs.ids, source.classes, cleaned.doubt, cleaned.posterior.argmax(1)
    return [(ids[n], names[source.labels[n]], names[likely[n]], round(float(doubt[n]), 4)) for n in cleaned.suspects]


def label_tables(source: Labelled[object, Array], cleaned: Cleaned, kind: str) -> Tables:
    shares = [[name, *row] for name, row in zip(source.classes, cleaned.transition.round(4).tolist(), strict=True)]
    return {
        f"suspects.{kind}": (SUSPECT_COLUMNS, suspect_rows(source, cleaned)),
        f"transition.{kind}": (("true_class", *source.classes), shares),
    }


def unknown_table(ids: Sequence[str], groups: list[Array], kind: str) -> Tables:
    return {f"unknown.{kind}": (("id", "group"), [[ids[row], n] for n, rows in enumerate(groups, 1) for row in rows])}
