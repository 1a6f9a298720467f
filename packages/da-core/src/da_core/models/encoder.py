"""Images to embeddings through a frozen encoder, with a cache keyed by the contents of each file."""

import json
import os
import sqlite3
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from da_core.console import progress
from da_core.data import Array
from da_core.data.images import Fit, square_image
from da_core.errors import InputError, reading
from da_core.export import Traced
from da_core.options import AnyPath
from da_core.settings import Settings
from da_core.storage.cache import cache_dir, file_digest, fingerprint
from da_core.storage.carried import digest_of, whereabouts

if TYPE_CHECKING:
    import torch

# Part of every cache key: raise it when decoding or cropping changes.
PREPROCESSING = 2
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvgpu")


def _own_size(values: dict[str, Any]) -> int:
    """A local folder was trained at the size in its config. Named encoders see 224 pixels, for speed."""
    if not (file := Path(values.get("name", ""), "config.json")).is_file():
        return 224
    with reading(file, "a timm or transformers config"):
        config = json.loads(file.read_bytes())
        sides = config.get("pretrained_cfg", config).get("input_size") or config.get("image_size", 224)
        return int(np.ravel(sides)[-2:].max())


class Encoder(Settings):
    """A timm name, an `hf-hub:` name or a local folder, and how an image is fitted to the square that it sees.

    `digest` identifies a local folder's weights, so that a model notices when they change under it. Unless `strict`,
    weights that the architecture has no place for are dropped.
    """

    name: str = "vit_small_patch14_dinov2.lvd142m"
    size: int = Field(default_factory=_own_size, ge=16, le=2048)
    fit: Fit = "whole"
    digest: str | None = None
    strict: bool = True

    @model_serializer(mode="wrap")
    def _without_implied_size(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """So that a size which nobody chose follows the name, when the user changes that."""
        return {key: value for key, value in dump(self).items() if key != "size" or key in self.model_fields_set}

    @classmethod
    def stored(cls, values: Mapping[str, Any], folder: AnyPath) -> "Encoder":
        """The encoder of the model in `folder`. Format 1 knew only the centre square, and loaded weights leniently."""
        name = str(whereabouts(values, Path(folder))) if values.get("digest") else values["name"]
        return cls.model_validate({"fit": "centre", "strict": False, **values, "name": name})

    def pinned(self) -> "Encoder":
        """The same encoder, named so that it means the same weights in any folder and any timm release."""
        name, digest = self.name.removeprefix("local-dir:"), None
        if (folder := Path(name)).is_dir():
            name, digest = str(folder.resolve()), digest_of(folder)
            if self.digest not in (None, digest):
                raise InputError(f"{folder}: these are not the weights that the model was made with. Restore them.")
        elif self.digest:
            raise InputError(
                f"{folder}: the model's encoder is gone. Put it back, or give its new place in model.json."
            )
        elif ":" in name or "." not in name:
            from da_core.models.backbones import tagged

            name = tagged(name)
        return Encoder(name=name, size=self.size, fit=self.fit, digest=digest, strict=self.strict)

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for pinned encoders that embed alike, wherever their folders lie."""
        return self.digest or self.name, self.size, self.fit, self.strict

    def backbone(self, pretrained: bool = True) -> "torch.nn.Module":
        from da_core.models.backbones import load_backbone

        return load_backbone(self.pinned().name, self.size, pretrained=pretrained, strict=self.strict)

    def embed(self, files: Sequence[Path], device: str = "auto") -> Array:
        """One float32 row a file. Only contents that this encoder has never seen cost a forward pass."""
        encoder = self.pinned()
        file = cache_dir("embeddings") / f"{fingerprint(encoder.identity, _arithmetic(device), PREPROCESSING)}.sqlite"
        try:
            return encoder._through_cache(file, files, device)
        except sqlite3.OperationalError as error:
            raise OSError(f"{file}: the cache cannot be written ({error}). Make room, or set DA_CACHE.") from error
        except sqlite3.DatabaseError:  # damaged by a crash
            file.unlink(missing_ok=True)
            return encoder._through_cache(file, files, device)

    def traced(self, images: Traced) -> Traced:
        """`embed`, for `export`."""
        from da_core.export.resizing import squared
        from da_core.export.tracing import through_torch
        from da_core.models.backbones import on_pixels, without_idle_tokens

        network = on_pixels(without_idle_tokens(self.backbone()))
        return through_torch(network, squared(images, self.size, self.fit), (self.size, self.size, 3))

    def _through_cache(self, database: Path, files: Sequence[Path], device: str) -> Array:
        digests = [file_digest(file) for file in files]
        with closing(sqlite3.connect(database, timeout=600)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS rows (digest TEXT PRIMARY KEY, vector BLOB, crc INTEGER)")

            def stored(digest: str) -> bytes | None:
                row = cache.execute("SELECT vector, crc FROM rows WHERE digest = ?", (digest,)).fetchone()
                return row[0] if row and isinstance(row[0], bytes) and zlib.crc32(row[0]) == row[1] else None

            vectors = {digest: vector for digest in digests if (vector := stored(digest))}
            # In the order of their contents, so that batches do not depend on file or folder names.
            new = {digest: file for digest, file in sorted(zip(digests, files, strict=True)) if digest not in vectors}
            waiting = iter(new)
            for block in self._forward(list(new.values()), device) if new else ():
                vectors |= (fresh := {next(waiting): row.tobytes() for row in block})
                with cache:
                    rows = [(digest, vector, zlib.crc32(vector)) for digest, vector in fresh.items()]
                    cache.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", rows)
        return np.stack([np.frombuffer(vectors[digest], np.float32) for digest in digests])

    def _forward(self, files: list[Path], device_name: str) -> Iterator[Array]:
        """The rows of one block of files after another."""
        import torch

        from da_core.models.backbones import normalised, one_thread_each
        from da_core.models.devices import autocast, pick_device

        device = pick_device(device_name)
        on_cpu, read = device.type == "cpu", partial(square_image, size=self.size, fit=self.fit)
        network = _loaded(self, device)
        # On a CPU small batches stay in cache, and run up to twice as fast.
        batch, block = (4, 64) if on_cpu else (128, 512)

        def rows(part: list[Path]) -> Array:
            pixels = torch.from_numpy(np.stack(list(map(read, part) if on_cpu else readers.map(read, part))))
            with torch.inference_mode(), autocast(device):
                return network(normalised(network, pixels.to(device))).float().numpy(force=True).copy()

        # Beside an accelerator, one worker decodes while the other waits for its answer.
        with ThreadPoolExecutor() as readers, one_thread_each(None if on_cpu else 2) as workers:
            starts = range(0, len(files), batch)
            found = workers.map(rows, [files[start : start + batch] for start in starts])
            batches = iter(progress(found, f"Embedding {len(files)} images", len(starts)))
            while ready := list(islice(batches, block // batch)):
                yield np.concatenate(ready)


def _arithmetic(device: str) -> str:
    """The precision in which a device embeds. Asking torch takes seconds, so a machine with no driver is not asked."""
    if device == "cpu" or (device == "auto" and sys.platform == "linux" and not any(map(os.path.exists, _GPU_DRIVERS))):
        return "float32"
    from da_core.models.devices import has_bfloat16, pick_device

    return "bfloat16" if has_bfloat16(pick_device(device)) else "float32"


@lru_cache(maxsize=1)
def _loaded(encoder: Encoder, device: "torch.device") -> "torch.nn.Module":
    """Kept, since a source and a target, or one request after another, are embedded by the same encoder."""
    import torch

    from da_core.models.backbones import without_idle_tokens

    return without_idle_tokens(encoder.backbone()).eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
