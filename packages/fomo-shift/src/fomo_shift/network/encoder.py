"""The user's network below its last layer, in the place of an encoder. A model folder holds all of it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from da_core.console import progress
from da_core.data import Array
from da_core.data.images import open_image
from da_core.export import Traced
from da_core.models.classifiers import Classifier
from da_core.models.devices import pick_device, uses_bfloat16
from da_core.models.inference import Frozen, by_batches
from da_core.models.preprocessing import Preprocessing
from da_core.models.user_models import OnnxModel, require_onnx
from da_core.storage.cache import file_digest
from da_core.storage.model_folder import State, prefixed, under
from da_core.training.loading import Loader, on_device, readers
from safetensors.numpy import save_file

# On a CPU small batches stay in cache.
BATCH_PIXELS, REMEMBERED_ROWS = {"cpu": 2**18, "other": 2**22}, 10_000


class Network(ABC):
    """`changed` says whether its weights have been adapted. `last` names the layer that takes the embeddings."""

    def __init__(self, preprocessing: Preprocessing, changed: bool, last: str) -> None:
        self.preprocessing, self.changed, self.last = preprocessing, changed, last
        self.rows: dict[tuple[str, bool], Array] = {}

    @property
    def is_serial(self) -> bool:
        """A user's own code may keep state as it runs, and ONNX Runtime has threads of its own."""
        return True

    @property
    def mixed_precision(self) -> bool:
        """A network that is unchanged gives exactly its own answers."""
        return self.changed

    def embed(self, files: Sequence[Path], device: str = "auto") -> Array:
        """Recent images cost no second pass."""
        bfloat16, place = self.mixed_precision and uses_bfloat16(device), pick_device(device)
        keys = [(file_digest(file), bfloat16) for file in files]
        if len(self.rows) > REMEMBERED_ROWS:
            self.rows = {key: self.rows[key] for key in keys if key in self.rows}
        if new := {key: file for key, file in sorted(zip(keys, files, strict=True)) if key not in self.rows}:
            forward, parts = self.ready(place, bfloat16, len(new)), self._parts(list(new.values()), place)
            read = map if place.type == "cpu" else readers().map
            found = by_batches(
                lambda part: forward(np.stack(list(read(self._pixels, part)))),
                parts,
                place,
                "Answering",
                self.is_serial,
            )
            self.rows |= dict(zip(new, chain.from_iterable(found), strict=True))
        return np.stack([self.rows[key] for key in keys])

    def remember(self, files: Sequence[Path], embeddings: Array) -> None:
        self.rows |= {(file_digest(file), False): row for file, row in zip(files, embeddings, strict=True)}

    def batches(self, files: Sequence[Path], device: str) -> Iterator[Array]:
        parts = self._parts(files, pick_device(device))
        return map(np.stack, progress(Loader(self._pixels, parts.__getitem__, len(parts)), "Reading images"))

    def _parts(self, files: Sequence[Path], device: torch.device) -> list[list[Path]]:
        size = max(BATCH_PIXELS.get(device.type, BATCH_PIXELS["other"]) // int(np.prod(self.preprocessing.crop)), 1)
        parts = np.array_split(np.arange(len(files)), max(len(files) // size, 1)) if files else []
        return [[files[row] for row in part.tolist()] for part in parts]

    def _pixels(self, file: Path) -> Array:
        return self.preprocessing.pixels(open_image(file))

    def traced(self, images: Traced) -> Traced:
        from da_core.export.resizing import prepared

        return self.through(prepared(images, self.preprocessing))

    def state(self) -> State:
        configs, arrays = self.parts()
        details = {"preprocessing": self.preprocessing.model_dump(), "changed": self.changed, "last": self.last}
        return details | {"configs": configs}, arrays

    @staticmethod
    def restore(details: Mapping[str, Any], arrays: Mapping[str, Array], origin: object) -> "Network":
        preprocessing, changed = Preprocessing.model_validate(details["preprocessing"]), details["changed"]
        if "graph" in arrays:
            return GraphNetwork(arrays, preprocessing, changed, details["last"])
        return TorchNetwork(
            Classifier.restored(details["configs"], under("own", arrays), preprocessing, origin), changed
        )

    @property
    @abstractmethod
    def weights(self) -> Mapping[str, Array]:
        """The `state_dict` of the user's network."""

    @abstractmethod
    def ready(self, device: torch.device, bfloat16: bool, count: int) -> Callable[[Array], Array]:
        """From a batch of pixels to its embeddings, for `count` images in all."""

    @abstractmethod
    def through(self, pixels: Traced) -> Traced: ...

    @abstractmethod
    def parts(self) -> State: ...

    @abstractmethod
    def save(self, folder: Path, changes: Mapping[str, Array]) -> None:
        """The whole network in the form that it came in, with `changes` to its `state_dict`."""


class TorchNetwork(Network):
    def __init__(self, classifier: Classifier, changed: bool = False) -> None:
        super().__init__(classifier.preprocessing, changed, classifier.last)
        self.classifier, self._frozen = classifier, dict[tuple[torch.device, bool], Frozen]()

    @property
    def is_serial(self) -> bool:
        return not self.classifier.configs

    @property
    def weights(self) -> Mapping[str, Array]:
        return {name: value.numpy(force=True) for name, value in self.classifier.network.state_dict().items()}

    def ready(self, device: torch.device, bfloat16: bool, count: int) -> Callable[[Array], Array]:
        if self.changed and (device, bfloat16) not in self._frozen:
            self._frozen[device, bfloat16] = Frozen(self.classifier, self.preprocessing.crop, device, bfloat16)
        if self.changed:
            frozen = self._frozen[device, bfloat16]
            forward = frozen if self.is_serial else frozen.for_images(count)
            return lambda pixels: forward(on_device(pixels, device))
        network = self.classifier.to(device)
        return torch.no_grad()(lambda pixels: network(on_device(pixels, device)).numpy(force=True).copy())

    def through(self, pixels: Traced) -> Traced:
        from da_core.export.tracing import through_torch

        return through_torch(self.classifier.cpu(), pixels, (*self.preprocessing.crop, 3))

    def parts(self) -> State:
        """A plain module's code cannot be stored, so what it computes is."""
        arrays = prefixed("own", self.weights)
        if not self.classifier.configs:
            from da_core.export.tracing import graph_of

            arrays["graph"] = np.frombuffer(graph_of(self.through, (*self.preprocessing.crop, 3)), np.uint8)
        return self.classifier.configs, arrays

    def save(self, folder: Path, changes: Mapping[str, Array]) -> None:
        changed = copy.deepcopy(self.classifier)
        changed.network.load_state_dict({name: torch.tensor(value) for name, value in changes.items()}, strict=False)
        changed.save(folder)


class GraphNetwork(Network):
    """A plain module from a model folder: its ONNX graph, and its `state_dict` to give back."""

    mixed_precision = False

    def __init__(self, arrays: Mapping[str, Array], preprocessing: Preprocessing, changed: bool, last: str) -> None:
        super().__init__(preprocessing, changed, last)
        require_onnx("The model's network", "fomo-shift", ["onnxruntime"])
        self.arrays, self.session = arrays, OnnxModel(arrays["graph"].tobytes(), "The model's network")

    @property
    def weights(self) -> Mapping[str, Array]:
        return under("own", self.arrays)

    def ready(self, device: torch.device, bfloat16: bool, count: int) -> Callable[[Array], Array]:
        return lambda pixels: np.asarray(self.session(pixels))

    def through(self, pixels: Traced) -> Traced:
        import onnx
        from da_core.export.tracing import through_onnx

        return through_onnx(onnx.load_from_string(self.arrays["graph"].tobytes()), pixels)

    def parts(self) -> State:
        return {}, self.arrays

    def save(self, folder: Path, changes: Mapping[str, Array]) -> None:
        folder.mkdir()
        save_file({**self.weights, **changes}, folder / "model.safetensors")
