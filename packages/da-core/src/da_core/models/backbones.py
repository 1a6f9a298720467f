"""Pretrained networks of timm or transformers, by name or from a local folder."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

# Read when huggingface_hub is first imported, which timm does.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from PIL import Image
from safetensors import safe_open
from timm.models import PretrainedCfg, get_pretrained_cfg, is_model
from timm.models.vision_transformer import Block, VisionTransformer
from torchvision.transforms import v2

from da_core.errors import InputError, reading
from da_core.models.hugging_face import Backbone

_HUB = "hf-hub:"
CURE = "Save it with timm.models.save_for_hf(model, folder, safe_serialization=True), or with save_pretrained(folder)."


def load_backbone(name: str, size: int = 224, *, pretrained: bool = True, strict: bool = True) -> torch.nn.Module:
    """The network without its classifier, for square inputs of the given size.

    `name` is a timm name, or what `located` takes. Weights are downloaded once; then no request leaves the machine.
    """
    if Path(name).is_dir() or (name := tagged(name)).startswith(_HUB):
        with reading(folder := located(name), "a timm or transformers model", CURE):
            if is_transformers((folder / "config.json").read_text("utf-8-sig")):
                return Backbone(folder, size)
            if strict:
                return timm_network(folder, size, pretrained)
            return _create(f"local-dir:{folder}", size, pretrained=pretrained)
    config = _config(name)
    cached = try_to_load_from_cache(config.hf_hub_id.rstrip("/"), "model.safetensors") if config.hf_hub_id else None
    try:
        overlay = {"file": cached} if isinstance(cached, str) else None
        return _create(name, size, pretrained=pretrained, pretrained_cfg_overlay=overlay)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"The weights of {name} could not be loaded ({error}). Offline, give a local folder."
        ) from error


def located(name: str) -> Path:
    """The folder with `config.json` and safetensors that `name` is, or that the hub has under that name."""
    if not (folder := Path(name)).is_dir():
        name = tagged(name)
        folder = _downloaded(name if name.startswith(_HUB) else f"{_config(name).hf_hub_id}".rstrip("/"))
    if not any(folder.glob("model*.safetensors")):
        raise InputError(f"{folder}: has no model.safetensors, and a pickle could run code. {CURE}")
    return folder


def is_transformers(config: str) -> bool:
    return "model_type" in json.loads(config) and "pretrained_cfg" not in json.loads(config)


def timm_network(folder: Path, size: int | None = None, pretrained: bool = True) -> Any:
    """The whole network as it was saved or, for inputs of a given `size`, without its classifier.

    timm overlooks a config's own `global_pool`, and drops in silence the weights that then have no place.
    """
    config, name = json.loads((folder / "config.json").read_bytes()), f"local-dir:{folder}"
    options: Any = {"global_pool": config["global_pool"]} if isinstance(config.get("global_pool"), str) else {}
    options["pretrained"] = pretrained
    network: Any = _create(name, size, **options) if size else timm.create_model(name, **options)
    if not (size or pretrained):
        return network
    classifier = (size and network.pretrained_cfg.get("classifier")) or ()
    heads = tuple(f"{name}." for name in ([classifier] if isinstance(classifier, str) else classifier))
    with safe_open(folder / "model.safetensors", "pt") as weights:
        saved = {name for name in weights.keys() if not name.startswith(heads)}  # noqa: SIM118
    unused, unfilled = saved - set(network.state_dict()), set(dict(network.named_parameters())) - saved
    if odd := sorted(unused | unfilled):
        cure = "Give the architecture's arguments as `model_args` in config.json."
        raise InputError(f"{folder}: config.json and model.safetensors disagree about the weight {odd[0]}. {cure}")
    return network


def tagged(name: str) -> str:
    """An `hf-hub:` name, or a timm name with the tag of its weights, since the default changes between releases."""
    if re.fullmatch(r"\w[\w.-]*/[\w.@-]+", name) and not Path(name).parent.exists():  # else a mistyped path
        name = _HUB + name
    name = re.sub(r"^hf[-_]hub:", _HUB, name).removeprefix(f"{_HUB}timm/")
    if name.startswith(_HUB):
        return name
    config = _config(name)
    return f"{config.architecture}.{config.tag}" if config.tag else name


def normalised(network: torch.nn.Module, pixels: torch.Tensor) -> torch.Tensor:
    """Pixels from 0 to 255, N × H × W × 3, as the N × 3 × H × W input that the network's weights expect."""
    config: Any = network.pretrained_cfg
    mean, std = (255 * torch.tensor(config[key], device=pixels.device) for key in ("mean", "std"))
    return ((pixels - mean) / std).permute(0, 3, 1, 2)


def on_pixels(network: torch.nn.Module) -> torch.nn.Module:
    """`network`, which from now on takes its input through `normalised`."""
    network.register_forward_pre_hook(lambda own, inputs: normalised(own, inputs[0]))
    return network


def without_idle_tokens(network: torch.nn.Module) -> torch.nn.Module:
    """A plain ViT answers with its class token, so its last MLP can pass over all the others."""
    if (
        type(network) is VisionTransformer
        and network.global_pool == "token"
        and network.attn_pool is None
        and type(network.blocks[-1]) is Block
    ):
        network.blocks[-1].get_submodule("norm2").register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])
    return network


def crops(images: Iterable[Image.Image], size: int, augment: bool) -> torch.Tensor:
    """N × size × size × 3 pixels from the middle of each image or, to `augment`, from anywhere and perhaps mirrored."""

    def middle(image: Image.Image) -> Image.Image:
        # torchvision's CenterCrop rounds an odd margin up or down. Stored models expect down.
        left, top = ((side - size) // 2 for side in image.size)
        return image.crop((left, top, left + size, top + size))

    crop = v2.Compose([v2.RandomCrop(size), v2.RandomHorizontalFlip()]) if augment else middle
    return torch.from_numpy(np.stack([np.asarray(crop(image)) for image in images]))


def _config(name: str) -> PretrainedCfg:
    with suppress(RuntimeError):  # a known architecture with an unknown tag
        if is_model(name) and (config := get_pretrained_cfg(name)):
            return config
    near = ", ".join(timm.list_models(f"*{name.partition('.')[0]}*", pretrained=True)[:5]) or "resnet50.tv_in1k"
    raise InputError(f"{name!r} is neither a folder nor a timm name. Try: {near}.")


def _create(name: str, size: int, **options: Any) -> torch.nn.Module:
    with torch.device("meta"):
        config: Any = timm.create_model(name).pretrained_cfg
    if config.get("fixed_input_size"):
        options["img_size"] = size
    return timm.create_model(name, num_classes=0, **options)


def _downloaded(name: str) -> Path:
    """The folder in the hub's cache that holds `hf-hub:owner/model` or `hf-hub:owner/model@revision`."""
    repository, _, revision = name.removeprefix(_HUB).partition("@")

    def fetched(part: str) -> Path:
        cached = try_to_load_from_cache(repository, part, revision=revision or None)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, part, revision=revision or None))

    try:
        if is_transformers(fetched("config.json").read_text("utf-8")):
            fetched("preprocessor_config.json")
        return fetched("model.safetensors").parent
    except Exception as error:  # the hub's exceptions share no base class
        raise InputError(f"{name} is no folder, and could not be downloaded ({error}). Give a local folder.") from error
