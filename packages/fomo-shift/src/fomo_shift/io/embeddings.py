"""Writing corrected embeddings in the forms that users load."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from da_core import InputError
from da_core.data import Array, Unlabelled
from da_core.data.chunks import on_disk
from da_core.data.embeddings import matrix_name
from da_core.errors import reading
from da_core.storage.outputs import staged

from fomo_shift.io.slides import Slides
from fomo_shift.maps import Map, apply

SUFFIXES = (".npz", ".npy", ".h5", ".hdf5", ".pt", ".pth")


def check_suffix(out: Path) -> None:
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{out}: end the name in .npz or .h5 (rows and their ids), or .npy or .pt (rows alone).")


def export(correction: Map, data: Unlabelled[object], x: Array | Slides, out: Path) -> None:
    """One file for rows; for slides, a folder of files with the input's names and formats."""
    with staged(out) as scratch:
        if not isinstance(x, Slides):
            _write(scratch, correction, x, np.array(data.ids))
            return
        for name, origin, tiles in zip(data.ids, x.files, x, strict=True):
            if not (file := scratch / name).resolve().is_relative_to(scratch):
                raise InputError(f"{data.origin}: {name} lies outside its folder. Give the slides' folder instead.")
            file.parent.mkdir(parents=True, exist_ok=True)
            _rewrite(origin, file, apply(correction, tiles))


def _write(file: Path, correction: Map, x: Array, ids: Array) -> None:
    match file.suffix.lower():
        case ".npy":
            dtype = np.promote_types(x.dtype, np.float32)
            with file.open("w+b") as rows:
                np.lib.format.write_array_header_1_0(
                    rows, {"descr": dtype.str, "fortran_order": False, "shape": x.shape}
                )
                apply(correction, x, on_disk(rows, dtype, x.shape))
        case ".npz":
            with file.open("wb") as stream:
                np.savez(stream, x=apply(correction, x), id=ids)
        case ".h5" | ".hdf5":
            import h5py

            with _in_memory(file) as buffer, h5py.File(buffer, "w") as store:
                store["x"], store["id"] = apply(correction, x), ids.astype(h5py.string_dtype())
        case _:
            import torch

            with _in_memory(file) as buffer:
                torch.save(torch.from_numpy(apply(correction, x)), buffer)


def _rewrite(origin: Path, file: Path, tiles: Array) -> None:
    """A copy of a slide's file with new embeddings, so that tile coordinates and the like come along."""
    match file.suffix.lower():
        case ".npy":
            with file.open("wb") as stream:
                np.save(stream, tiles)
        case ".npz":
            with reading(origin, "plain arrays"), np.load(origin) as archive:
                fields: dict[str, Any] = dict(archive) | {matrix_name(list(archive), origin): tiles}
            with file.open("wb") as stream:
                np.savez(stream, **fields)
        case ".h5" | ".hdf5":
            import h5py

            with _in_memory(file, origin.read_bytes()) as buffer, h5py.File(buffer, "r+") as store:
                if (dataset := store[name := matrix_name(list(store), origin)]).dtype.kind == "f":
                    dataset[...] = tiles.reshape(dataset.shape)
                else:  # whole numbers cannot hold the corrected values
                    del store[name]
                    store.create_dataset(name, data=tiles.reshape(dataset.shape)).attrs.update(dataset.attrs)
        case _:
            import torch

            old, new = torch.load(origin, map_location="cpu", weights_only=True), torch.from_numpy(tiles)
            with _in_memory(file) as buffer:
                if isinstance(old, dict):
                    torch.save(old | {matrix_name(list(old), origin): new}, buffer)
                else:
                    torch.save((new, *old[1:]) if isinstance(old, tuple) else new, buffer)


@contextmanager
def _in_memory(file: Path, start: bytes = b"") -> Iterator[BytesIO]:
    """A buffer that is then saved as `file`. Writing to a full disk themselves, HDF5 and torch would crash."""
    yield (buffer := BytesIO(start))
    file.write_bytes(buffer.getbuffer())
