"""Image networks of the transformers library. Only its own classes are built, and only safetensors are read."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from da_core.errors import InputError


def load_network(folder: Path, weights: Mapping[str, torch.Tensor] | None = None, **changes: Any) -> Any:
    """With `weights`, the folder need hold only the config. transformers would fill a missing weight at random."""
    with quiet(folder) as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, **changes)
        known = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        if type(config) not in known:
            raise InputError(f"{folder}: holds a {config.model_type}, which does not classify images.")
        kinds = found if isinstance(found := known[type(config)], tuple) else (found,)
        kind = next((kind for kind in kinds if kind.__name__ in (config.architectures or ())), kinds[0])
        given = {"state_dict": dict(weights)} if weights else {"use_safetensors": True}
        network, loading = kind.from_pretrained(
            None if weights else folder, config=config, dtype=torch.float32, output_loading_info=True, **given
        )
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"{folder}: lacks the weight {missing[0]}. If it is no classifier, give it as --encoder.")
    return network


def load_processor(folder: Path) -> Any:
    if not any((folder / name).is_file() for name in ("preprocessor_config.json", "processor_config.json")):
        raise InputError(f"{folder}: has no preprocessor_config.json. Add it with processor.save_pretrained(folder).")
    with quiet(folder) as transformers:
        return transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)


class Backbone(torch.nn.Module):
    """A network without its classifier, with the attributes that timm's have."""

    def __init__(self, folder: Path, size: int) -> None:
        super().__init__()
        self.network, processor = load_network(folder, id2label={}, label2id={}), load_processor(folder)
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0.0] * 3, [1.0] * 3)
        self.pretrained_cfg = {"mean": mean, "std": std}
        stretches = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if stretches else {}
        with torch.no_grad():
            self.num_features = self(torch.zeros(1, 3, size, size)).shape[1]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.network(images, **self.options).logits


@contextmanager
def quiet(origin: object) -> Iterator[Any]:
    """The library, without its progress bars and loading reports."""
    if not find_spec("transformers"):
        raise InputError(f"{origin}: is a transformers model. Install this package with its extra `transformers`.")
    import transformers

    log = transformers.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
