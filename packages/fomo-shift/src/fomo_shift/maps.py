"""Fitted corrections. Each is a few arrays, acts on one row at a time, and needs neither domain's data."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from da_core.data import Array
from da_core.data.chunks import in_shares, on_disk
from da_core.errors import InputError
from da_core.models.array_api import namespace, softmax
from da_core.storage.cache import cache_dir


@dataclass(frozen=True)
class Identity:
    def __call__(self, y: Array) -> Array:
        return y


@dataclass(frozen=True)
class Translation:
    offset: Array

    def __call__(self, y: Array) -> Array:
        return y + self.offset


@dataclass(frozen=True)
class Affine:
    """a(y) = (y − origin)·matrix + destination. A one-dimensional `matrix` stands for its diagonal."""

    origin: Array
    matrix: Array
    destination: Array

    def __call__(self, y: Array) -> Array:
        moved = (y - self.origin) @ self.matrix if self.matrix.ndim == 2 else (y - self.origin) * self.matrix
        moved += self.destination
        return moved


@dataclass(frozen=True)
class LowRank:
    """a(y) = y + (y − origin)·inner·outer + offset."""

    origin: Array
    inner: Array
    outer: Array
    offset: Array

    def __call__(self, y: Array) -> Array:
        moved = (y - self.origin) @ self.inner @ self.outer
        moved += y
        moved += self.offset
        return moved


@dataclass(frozen=True)
class Residual:
    """a(y) = y + ReLU((y − origin)·inner + bias)·outer + offset."""

    origin: Array
    inner: Array
    bias: Array
    outer: Array
    offset: Array

    def __call__(self, y: Array) -> Array:
        return y + namespace(y).maximum((y - self.origin) @ self.inner + self.bias, 0) @ self.outer + self.offset


@dataclass(frozen=True)
class ClassShift:
    """a(y) = y + Σ_k p(k | y)·offsets[k], where p is a linear classifier on the direction of (y − origin)·basis."""

    origin: Array
    basis: Array
    weights: Array
    bias: Array
    offsets: Array

    def __call__(self, y: Array) -> Array:
        moved = softmax(directions((y - self.origin) @ self.basis) @ self.weights + self.bias) @ self.offsets
        moved += y
        return moved


def directions(z: Array) -> Array:
    """Whitened rows with their length evened out, which tames heavy tails.

    The constant leaves short rows as they are: in a few dimensions, length carries the class.
    """
    xp = namespace(z)
    return z / xp.sqrt(16 + xp.vecdot(z, z))[:, None]


Map = Identity | Translation | Affine | LowRank | Residual | ClassShift
IDENTITY: Map = Identity()
# These names are stored in model folders.
KINDS: Mapping[str, type[Map]] = {
    "identity": Identity,
    "translation": Translation,
    "affine": Affine,
    "low-rank": LowRank,
    "residual": Residual,
    "class-shift": ClassShift,
}


def kind_of(correction: Map) -> str:
    return next(name for name, kind in KINDS.items() if isinstance(correction, kind))


def apply(correction: Map, y: Array, out: Array | None = None) -> Array:
    """`correction(y)`, a chunk at a time. Rows that are on disk stay on disk."""
    dtype = np.promote_types(y.dtype, np.float32)
    if out is None and isinstance(y, np.memmap):
        with tempfile.TemporaryFile(dir=cache_dir("scratch")) as file:
            out = on_disk(file, dtype, y.shape)
    elif out is None:
        out = np.empty(y.shape, dtype)
    elif out.shape != y.shape or out.dtype.kind != "f":
        raise InputError(f"`out` must hold floats of shape {y.shape}, not {out.dtype} of shape {out.shape}.")

    def fill(parts: Iterator[slice]) -> None:
        for part in parts:
            out[part] = correction(np.asarray(y[part], dtype))

    in_shares(fill, y)
    return out
