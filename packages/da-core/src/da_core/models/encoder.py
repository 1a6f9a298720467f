"""Images to embeddings through a frozen encoder, with a cache keyed by the contents of each file."""

import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from da_core.console import progress
from da_core.data import Array
from da_core.data.images import square_image
from da_core.errors import InputError
from da_core.method import Options
from da_core.settings import Settings, merged
from da_core.storage.cache import cache_dir, file_digest, fingerprint

if TYPE_CHECKING:
    import torch

# Part of every cache key: raise it when decoding or cropping changes.
PREPROCESSING = 1


class Encoder(Settings):
    """A timm name or a local folder, and the side of the centre square that it sees.

    `digest` identifies a local folder's weights, so that a model notices when they change under it.
    """

    name: str = "vit_small_patch14_dinov2.lvd142m"
    size: int = Field(default=224, ge=16, le=2048)
    digest: str | None = None

    def pinned(self) -> "Encoder":
        """The same encoder, named so that it means the same weights in any folder and any timm release."""
        if (folder := Path(self.name)).is_dir():
            digest = fingerprint(
                [file for file in (folder / "config.json", folder / "model.safetensors") if file.exists()]
            )
            if self.digest not in (None, digest):
                raise InputError(f"{folder}: these are not the weights that the model was made with. Restore them.")
            return Encoder(name=str(folder.resolve()), size=self.size, digest=digest)
        if self.digest:
            raise InputError(
                f"{folder}: the model's encoder is gone. Put it back, or give its new place in model.json."
            )
        if "." in self.name:
            return self
        from da_core.models.backbones import tagged

        return Encoder(name=tagged(self.name), size=self.size)

    def embed(self, files: Sequence[Path], device: str = "auto") -> Array:
        """One float32 row a file. Only contents that this encoder has never seen cost a forward pass."""
        encoder, digests = self.pinned(), [file_digest(file) for file in files]
        key = fingerprint(encoder.digest or encoder.name, encoder.size, PREPROCESSING)
        with closing(sqlite3.connect(cache_dir("embeddings") / f"{key}.sqlite", timeout=600)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS rows (digest TEXT PRIMARY KEY, vector BLOB)")

            def stored(digest: str) -> tuple[bytes] | None:
                return cache.execute("SELECT vector FROM rows WHERE digest = ?", (digest,)).fetchone()

            # In the order of their contents, so that batches do not depend on file or folder names.
            new = {digest: file for digest, file in sorted(zip(digests, files, strict=True)) if not stored(digest)}
            waiting = iter(new)
            for block in encoder._forward(list(new.values()), device) if new else ():
                with cache:
                    cache.executemany(
                        "INSERT OR IGNORE INTO rows VALUES (?, ?)", [(next(waiting), r.tobytes()) for r in block]
                    )
            return np.stack([np.frombuffer(row[0], np.float32) for row in map(stored, digests) if row])

    def _forward(self, files: list[Path], device_name: str) -> Iterator[Array]:
        """The rows of one block of files after another."""
        import torch

        from da_core.models.backbones import normalised, one_thread_each
        from da_core.models.devices import autocast, pick_device

        device = pick_device(device_name)
        on_cpu, read = device.type == "cpu", partial(square_image, size=self.size)
        network = _on_cpu(self) if on_cpu else _loaded(self).to(device)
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


@lru_cache(maxsize=1)
def _on_cpu(encoder: Encoder) -> "torch.nn.Module":
    """Kept, since a source and a target, or one request after another, are embedded by the same encoder."""
    from da_core.models.backbones import normalising_in_place
    from da_core.models.winograd import with_winograd

    return with_winograd(normalising_in_place(_loaded(encoder)))


def _loaded(encoder: Encoder) -> "torch.nn.Module":
    import torch

    from da_core.models.backbones import load_backbone, without_idle_tokens

    return without_idle_tokens(load_backbone(encoder.name, encoder.size)).eval().to(memory_format=torch.channels_last)


def with_encoder(options: Options, name: str | None) -> Options:
    """`options` with the name that `--encoder` gave, if any, among its settings."""
    return replace(options, settings=merged(options.settings, {"encoder": {"name": name}})) if name else options
