"""The user's network below its last layer, in the place of an encoder. A model folder holds all of it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from da_core.console import progress
from da_core.data import Array
from da_core.data.images import open_image
from da_core.export import Traced
from da_core.models.classifiers import Classifier
from da_core.models.devices import pick_device
from da_core.models.preprocessing import Preprocessing
from da_core.models.user_models import OnnxModel, require_onnx
from da_core.storage.cache import file_digest
from da_core.storage.model_folder import State, prefixed, under
from safetensors.numpy import save_file

# On a CPU small batches stay in cache.
BATCH_PIXELS, REMEMBERED_ROWS = {"cpu": 2**18, "other": 2**22}, 10_000


class Network(ABC):
    """`changed` says whether its weights have been adapted. `last` names the layer that takes the embeddings."""

    def __init__(self, preprocessing: Preprocessing, changed: bool, last: str) -> None:
        self.preprocessing, self.changed, self.last, self.rows = preprocessing, changed, last, dict[str, Array]()

    def embed(self, files: Sequence[Path], device: str = "auto") -> Array:
        """Recent images cost no second pass."""
        digests = [file_digest(file) for file in files]
        if len(self.rows) > REMEMBERED_ROWS:
            self.rows = {digest: self.rows[digest] for digest in digests if digest in self.rows}
        new = {digest: file for digest, file in sorted(zip(digests, files, strict=True)) if digest not in self.rows}
        found = (row for pixels in self.batches(list(new.values()), device) for row in self.forward(pixels, device))
        self.rows |= dict(zip(new, found, strict=True))
        return np.stack([self.rows[digest] for digest in digests])

    def remember(self, files: Sequence[Path], embeddings: Array) -> None:
        self.rows |= dict(zip(map(file_digest, files), embeddings, strict=True))

    def batches(self, files: Sequence[Path], device: str) -> Iterator[Array]:
        pixels = BATCH_PIXELS.get(pick_device(device).type, BATCH_PIXELS["other"])
        size = max(pixels // int(np.prod(self.preprocessing.crop)), 1)
        parts = np.array_split(np.arange(len(files)), max(len(files) // size, 1)) if files else []
        with ThreadPoolExecutor(4) as readers:
            for part in progress(parts, f"Reading {len(files)} images"):
                yield np.stack(list(readers.map(lambda row: self.preprocessing.pixels(open_image(files[row])), part)))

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
    def forward(self, pixels: Array, device: str) -> Array: ...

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
        self.classifier = classifier

    @property
    def weights(self) -> Mapping[str, Array]:
        return {name: value.numpy(force=True) for name, value in self.classifier.network.state_dict().items()}

    def forward(self, pixels: Array, device: str) -> Array:
        self.classifier.to(place := pick_device(device))
        with torch.no_grad():
            return self.classifier(torch.from_numpy(pixels).to(place)).numpy(force=True).copy()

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

    def __init__(self, arrays: Mapping[str, Array], preprocessing: Preprocessing, changed: bool, last: str) -> None:
        super().__init__(preprocessing, changed, last)
        require_onnx("The model's network", "fomo-shift", ["onnxruntime"])
        self.arrays, self.session = arrays, OnnxModel(arrays["graph"].tobytes(), "The model's network")

    @property
    def weights(self) -> Mapping[str, Array]:
        return under("own", self.arrays)

    def forward(self, pixels: Array, device: str) -> Array:
        return np.asarray(self.session(pixels))

    def through(self, pixels: Traced) -> Traced:
        import onnx
        from da_core.export.tracing import through_onnx

        return through_onnx(onnx.load_from_string(self.arrays["graph"].tobytes()), pixels)

    def parts(self) -> State:
        return {}, self.arrays

    def save(self, folder: Path, changes: Mapping[str, Array]) -> None:
        folder.mkdir()
        save_file({**self.weights, **changes}, folder / "model.safetensors")
