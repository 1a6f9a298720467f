"""Choosing a device, and mixed precision where it pays."""

import torch

from da_core.errors import InputError


def pick_device(name: str) -> torch.device:
    """The device called `name`; for "auto", CUDA or MPS if there is one."""
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.insert(0, "mps")
    if torch.cuda.is_available():
        present[:0] = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in ("auto", *present):
        raise InputError(f"There is no device {name!r} here. Choose one of: auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def autocast(device: torch.device) -> torch.autocast:
    """bfloat16 on GPUs that compute it natively. It has float32's range, so losses need no scaling."""
    native = has_bfloat16(device)
    return torch.autocast("cuda" if native else "cpu", torch.bfloat16, enabled=native)
