"""Images to embeddings through a frozen encoder, with a cache keyed by the contents of each file."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from da_core.data import Array
from da_core.data.images import Fit
from da_core.errors import InputError, reading
from da_core.export import Traced
from da_core.models.devices import kind_of, pick_device, uses_bfloat16
from da_core.options import AnyPath
from da_core.settings import Settings
from da_core.storage.cache import cache_dir, file_digest, fingerprint
from da_core.storage.carried import digest_of, whereabouts

if TYPE_CHECKING:
    import torch

    from da_core.models.inference import Frozen

# Part of every cache key: raise it when decoding or cropping changes.
PREPROCESSING = 2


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
    weights that the architecture has no place for are dropped. `mixed_precision` allows bfloat16 where that is faster.
    """

    name: str = "vit_small_patch14_dinov2.lvd142m"
    size: int = Field(default_factory=_own_size, ge=16, le=2048)
    fit: Fit = "whole"
    digest: str | None = None
    strict: bool = True
    mixed_precision: bool = True

    @model_serializer(mode="wrap")
    def _without_implied_size(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """So that a size which nobody chose follows the name, when the user changes that."""
        return {key: value for key, value in dump(self).items() if key != "size" or key in self.model_fields_set}

    @classmethod
    def stored(cls, values: Mapping[str, Any], folder: AnyPath) -> "Encoder":
        """The encoder of the model in `folder`. Format 1 had the centre square, float32 and lenient loading."""
        name = str(whereabouts(values, Path(folder))) if values.get("digest") else values["name"]
        return cls.model_validate({"fit": "centre", "strict": False, "mixed_precision": False, **values, "name": name})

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
        return self.model_copy(update={"name": name, "size": self.size, "digest": digest})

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
        encoder = encoder.model_copy(update={"mixed_precision": self.mixed_precision and uses_bfloat16(device)})
        precision = "bfloat16" if encoder.mixed_precision else "float32"
        precision += ", decoded by CUDA" * (kind_of(device) == "cuda")
        file = cache_dir("embeddings") / f"{fingerprint(encoder.identity, precision, PREPROCESSING)}.sqlite"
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
        from da_core.models.inference import by_batches
        from da_core.training.decoding import squares

        network = _loaded(self, device := pick_device(device_name)).for_images(len(files))
        # On a CPU small batches stay in cache, and run up to twice as fast.
        batch, block = (4, 64) if device.type == "cpu" else (256, 1024)

        def rows(part: tuple[Path, ...]) -> Array:
            return network(squares(part, self.size, self.fit, device))

        found = by_batches(rows, list(batched(files, batch)), device, f"Embedding {len(files)} images")
        return map(np.concatenate, batched(found, block // batch))


@lru_cache(maxsize=2)
def _loaded(encoder: Encoder, device: "torch.device") -> "Frozen":
    """Kept, since a source and a target, or one request after another, are embedded by the same encoder.

    It may be asked for in both precisions.
    """
    from da_core.models.backbones import on_pixels, without_idle_tokens
    from da_core.models.inference import Frozen

    network = on_pixels(without_idle_tokens(encoder.backbone()))
    return Frozen(network, (encoder.size, encoder.size), device, encoder.mixed_precision)
