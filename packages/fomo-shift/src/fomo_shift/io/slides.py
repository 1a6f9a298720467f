"""The user's samples as embeddings: one row a sample, or one bag of tile rows a slide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from da_core.console import progress
from da_core.data import Array, Unlabelled
from da_core.data.chunks import sample_rows
from da_core.data.embeddings import read_embeddings
from da_core.data.samples import Embeds, Samples, embedded, holds_slides, require_width
from da_core.data.slides import is_slide

TILE_VALUES = 2**26


@dataclass(frozen=True)
class Slides:
    """Tile embedding files. They are read when needed, since a cohort does not fit in memory."""

    files: list[Path]
    width: int

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Array]:
        return map(self.tiles, progress(range(len(self)), "Reading slides"))

    def __getitem__(self, rows: Array) -> "Slides":
        return Slides([self.files[row] for row in rows], self.width)

    def tiles(self, slide: int) -> Array:
        file = self.files[slide]
        return np.array(require_width(read_embeddings(file).items, self.width, file), np.float32)

    @cached_property
    def means(self) -> Array:
        return np.stack([tiles.mean(0) for tiles in self])

    def sample(self, seed: int) -> Array:
        """Tiles, of which every slide has the same share."""
        random, share = np.random.default_rng(seed), max(TILE_VALUES // (self.width * len(self)), 1)
        return np.vstack([sample_rows(tiles, share, random) for tiles in self])


def features(
    data: Unlabelled[Samples], encoder: Embeds | None, device: str, width: int = 0, columns: Sequence[str] = ()
) -> Array | Slides:
    """`width` and `columns` are the source's, once they are known."""
    if holds_slides(data):
        return Slides(list(data.items), width or read_embeddings(data.items[0]).items.shape[1])
    x = embedded(data, encoder, device, columns)
    return require_width(x, width or x.shape[1], data.origin)


def pooled(x: Array | Slides) -> Array:
    return x.means if isinstance(x, Slides) else x


def lone_slide(data: Unlabelled[Samples]) -> Unlabelled[Samples]:
    """To a model of slides, one embedding file is one slide."""
    return Unlabelled(file, [file.name], [file]) if is_slide(file := data.origin) and file.is_file() else data
