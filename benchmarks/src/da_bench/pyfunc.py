"""What `mlflow.pyfunc.load_model` makes of a logged model. Logged models name this module, so it keeps its name."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from da_core import Workflow
from da_core.data.tables import plain
from mlflow.models import Model

from da_bench.methods import load_method


@dataclass(frozen=True)
class Predictor:
    method: Workflow
    folder: Path

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """`data` is anything that the method's `predict` takes, or embeddings as a data frame.

        Returns the table that `predict` writes. For masks, it has each scan's `id` and its `mask` as an array.
        """
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(data, pd.DataFrame):
                data.rename(columns=str).to_parquet(data := Path(scratch, "rows.parquet"), index=False)
            self.method.predict(self.folder, data, out := Path(scratch, "predictions"))
            return _masks(out) if out.is_dir() else pd.read_csv(out, converters={"id": plain, "label": plain})


def _masks(folder: Path) -> pd.DataFrame:
    import nibabel

    files = sorted(folder.rglob("*.nii*"))
    masks = [np.array(nibabel.Nifti1Image.from_filename(file, mmap=False).dataobj) for file in files]
    return pd.DataFrame({"id": [file.relative_to(folder).as_posix() for file in files], "mask": masks})


def _load_pyfunc(path: str) -> Predictor:
    metadata = Model.load(Path(path).parent).metadata or {}
    return Predictor(load_method(metadata["method"]), Path(path))
