"""Writing corrected embeddings in the forms that users load."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from da_core import AnyPath, InputError, Options
from da_core.data import Array, Unlabelled
from da_core.data.chunks import on_disk
from da_core.data.embeddings import matrix_name
from da_core.data.samples import Samples
from da_core.data.slides import TILE_SUFFIXES
from da_core.errors import reading
from da_core.storage.outputs import staged, vacant

from fomo_shift.io.slides import Slides, lone_slide
from fomo_shift.maps import Map, apply
from fomo_shift.model import Model


def transform(model: Model, data: Unlabelled[Samples], out: AnyPath | None, options: Options) -> Any:
    """Without `out`, the corrected rows, or a list of each slide's. Slides are written under their own names."""
    path, data = out and vacant(out, options.overwrite, data.origin), lone_slide(data) if model.slides else data
    if path and not model.slides and path.suffix.lower() not in TILE_SUFFIXES:
        raise InputError(f"{out}: end the name in .npz or .h5 (rows and their ids), or .npy or .pt (rows alone).")
    x, correction = model.features(data, options.device), model.correction
    if not path:
        return [apply(correction, tiles) for tiles in x] if isinstance(x, Slides) else apply(correction, x)
    with staged(path) as scratch:
        if not isinstance(x, Slides):
            return write(scratch, correction, x, data.ids)
        for name, origin, tiles in zip(data.ids, x.files, x, strict=True):
            if not (file := scratch / name).resolve().is_relative_to(scratch):
                raise InputError(f"{data.origin}: {name} lies outside its folder. Give the slides' folder instead.")
            file.parent.mkdir(parents=True, exist_ok=True)
            write(file, correction, tiles, origin=origin)
    return None


def write(file: Path, correction: Map, x: Array, ids: Sequence[str] = (), origin: Path | None = None) -> None:
    """A new file of rows and `ids`; or a copy of the slide `origin` with new rows, so that coordinates come along."""
    match file.suffix.lower():
        case ".npy":
            dtype = np.promote_types(x.dtype, np.float32)
            header = {"descr": dtype.str, "fortran_order": False, "shape": x.shape}
            with file.open("w+b") as rows:
                np.lib.format.write_array_header_1_0(rows, header)
                apply(correction, x, on_disk(rows, dtype, x.shape))
        case ".npz":
            fields: dict[str, Any] = {"x": x, "id": np.array(ids)}
            if origin:
                with reading(origin, "plain arrays"), np.load(origin) as archive:
                    fields = dict(archive)
            fields[matrix_name(list(fields), file)] = apply(correction, x)
            with file.open("wb") as stream:
                np.savez(stream, **fields)
        case ".h5" | ".hdf5":
            import h5py

            with _in_memory(file, origin) as buffer, h5py.File(buffer, "r+" if origin else "w") as store:
                if not origin:
                    store["x"], store["id"] = apply(correction, x), np.array(ids, h5py.string_dtype())
                elif (old := store[name := matrix_name(list(store), origin)]).dtype.kind == "f":
                    old[...] = apply(correction, x).reshape(old.shape)
                else:  # whole numbers cannot hold the corrected values
                    del store[name]
                    store.create_dataset(name, data=apply(correction, x).reshape(old.shape)).attrs.update(old.attrs)
        case _:
            import torch

            old, new = origin and torch.load(origin, "cpu", weights_only=True), torch.from_numpy(apply(correction, x))
            with _in_memory(file) as buffer:
                if isinstance(old, dict):
                    torch.save(old | {matrix_name(list(old), file): new}, buffer)
                else:
                    torch.save((new, *old[1:]) if isinstance(old, tuple) else new, buffer)


@contextmanager
def _in_memory(file: Path, start: Path | None = None) -> Iterator[BytesIO]:
    """A buffer that is then saved as `file`. Writing to a full disk themselves, HDF5 and torch would crash."""
    yield (buffer := BytesIO(start.read_bytes() if start else b""))
    file.write_bytes(buffer.getbuffer())
