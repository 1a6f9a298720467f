"""Choosing a device, and mixed precision where it pays. Importing torch takes seconds, so it waits until needed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from da_core.errors import InputError

if TYPE_CHECKING:
    import torch

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvgpu")
_exact = ContextVar("exact", default=False)


def pick_device(name: str) -> "torch.device":
    """The device called `name`; for "auto", CUDA or MPS if there is one."""
    import torch

    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.insert(0, "mps")
    if torch.cuda.is_available():
        present[:0] = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in ("auto", *present):
        raise InputError(f"There is no device {name!r} here. Choose one of: auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


def kind_of(device: "str | torch.device") -> str:
    """cpu, cuda or mps. On a machine with no driver, torch is not asked."""
    if not isinstance(device, str):
        return device.type
    has_none = sys.platform == "linux" and not any(map(os.path.exists, _GPU_DRIVERS))
    return "cpu" if device == "cpu" or (device == "auto" and has_none) else pick_device(device).type


def uses_bfloat16(device: "str | torch.device") -> bool:
    """Where the hardware computes it natively, unless `DA_PRECISION` is float32."""
    if (wanted := os.environ.get("DA_PRECISION") or "auto") not in ("auto", "float32"):
        raise InputError(f"DA_PRECISION is {wanted!r}. Set it to auto or float32.")
    if wanted == "float32" or _exact.get():
        return False
    if (kind := kind_of(device)) == "cuda":
        import torch

        return torch.cuda.is_bf16_supported(including_emulation=False)
    return kind == "cpu" and _processor_has_bfloat16()


def autocast(device: "torch.device", enabled: bool = True) -> "torch.autocast":
    """bfloat16 has float32's range, so losses need no scaling."""
    import torch

    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=enabled and uses_bfloat16(device))


@contextmanager
def full_precision() -> Iterator[None]:
    token = _exact.set(True)
    try:
        yield
    finally:
        _exact.reset(token)


@cache
def _processor_has_bfloat16() -> bool:
    """Linux lists the instructions as avx512_bf16 and amx_bf16."""
    return (listing := Path("/proc/cpuinfo")).exists() and "_bf16" in listing.read_text("utf-8")
