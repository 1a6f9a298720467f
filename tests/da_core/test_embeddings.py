import os

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from da_core import InputError
from da_core.data.samples import read_labelled, read_unlabelled

X = np.random.default_rng(0).normal(size=(4, 5)).astype("f4")
IDS, LABELS = ["007", "1e5", "c", "d"], ["b", "a", "b", "long name"]
FRAME = pd.DataFrame(X).assign(id=IDS, label=LABELS)


def h5(path):
    with h5py.File(path, "w") as store:
        store["features"], store["coords"], store["id"], store["y"] = X, np.ones((4, 2), int), IDS, LABELS


WRITERS = {
    "a.npz": lambda path: np.savez(path, x=X, y=LABELS, id=IDS),
    "a.h5": h5,
    "a.pt": lambda path: torch.save({"x": torch.tensor(X), "y": LABELS, "id": IDS}, path),
    "a.mat": lambda path: scipy.io.savemat(path, {"fts": X, "labels": LABELS, "id": IDS}),
    "wide.parquet": lambda path: FRAME.rename(columns=str).to_parquet(path),
    "vectors.parquet": lambda path: pd.DataFrame({"embedding": list(X), "id": IDS, "label": LABELS}).to_parquet(path),
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "reordered.csv": lambda path: FRAME.iloc[:, ::-1].to_csv(path, index=False),
    "indexed.csv": lambda path: FRAME.to_csv(path),
    "german.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "titled.csv": lambda path: path.write_text("Export\n\n" + FRAME.to_csv(index=False) + ",,,,,,\n"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_reads_alike(tmp_path, name):
    WRITERS[name](tmp_path / name)
    data = read_labelled(tmp_path / name)
    np.testing.assert_allclose(data.inputs.items, X, rtol=1e-6)
    assert (data.inputs.ids, [data.classes[label] for label in data.labels]) == (IDS, LABELS)


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_files_are_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 - 15])
    with pytest.raises(InputError, match=name):
        read_labelled(path)


@pytest.mark.parametrize("header", [True, False])
def test_a_bare_csv_keeps_its_first_row(tmp_path, header):
    pd.DataFrame(X).to_csv(tmp_path / "a.csv", header=header, index=False)
    data = read_unlabelled(tmp_path / "a.csv")
    np.testing.assert_allclose(data.items, X, rtol=1e-6)
    assert data.ids == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [(FRAME.assign(label_id=[1, 0, 1, 2]), "label_id"), (pd.DataFrame(X).reindex(range(-1, 4)), "row 0")],
)
def test_a_stray_number_or_an_empty_sample_is_refused(tmp_path, frame, cause):
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=cause):
        read_unlabelled(tmp_path / "a.csv")


def test_npy_stays_on_disk_and_a_nan_names_its_row(tmp_path):
    np.save(tmp_path / "a.npy", X)
    assert isinstance(read_unlabelled(tmp_path / "a.npy").items, np.memmap)
    np.save(tmp_path / "b.npy", np.where(X[2, 1] == X, np.nan, X))
    with pytest.raises(InputError, match=r"b\.npy: row 2"):
        read_unlabelled(tmp_path / "b.npy")


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_file_runs_code_and_unlabelled_reading_skips_labels(tmp_path):
    trap = np.array([Trap(tmp_path / "ran")] * 4)
    torch.save({"x": trap[0]}, tmp_path / "a.pt")
    np.savez(tmp_path / "a.npz", x=X, y=trap)
    for name in ("a.pt", "a.npz"):
        with pytest.raises(InputError, match=name):
            read_labelled(tmp_path / name)
    assert len(read_unlabelled(tmp_path / "a.npz")) == 4
    assert not (tmp_path / "ran").exists()
