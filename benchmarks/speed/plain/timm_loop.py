"""A timm user's script, tuned: channels last, inference mode, a given batch size, and perhaps workers and bfloat16."""

import sys
from typing import Any

import numpy as np
import timm
import torch
from timm.data import create_dataset, create_loader, resolve_model_data_config  # type: ignore[attr-defined]


def network_of(folder: str, job: str, device: str) -> Any:
    options: Any = {"num_classes": 0} if job == "embed" else {}
    network = timm.create_model(f"local-dir:{folder}", pretrained=True, **options)
    return network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.inference_mode()
def answers(network: Any, images: str, batch: int, workers: int, device: str, bfloat16: bool) -> torch.Tensor:
    config, place = resolve_model_data_config(network), torch.device(device)
    config |= {"num_workers": workers, "persistent_workers": False, "pin_memory": device == "cuda", "device": place}
    loader = create_loader(create_dataset("", images), batch_size=batch, use_prefetcher=device == "cuda", **config)
    with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
        found = [network(pixels.contiguous(memory_format=torch.channels_last)).float() for pixels, _ in loader]
    return torch.cat(found).cpu()


if __name__ == "__main__":
    folder, job, images, batch, precision, out = sys.argv[1:]
    rows = answers(network_of(folder, job, "cpu"), images, int(batch), 0, "cpu", precision == "bfloat16")
    np.save(out, rows if job == "embed" else rows.softmax(1))
