"""Image files as batches."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from da_core import InputError
from da_core.data import Array
from da_core.data.images import open_image, square_image

from gues.stream import Stream

MOST_PIXELS = 2**26


def batches(
    files: Iterable[tuple[str, Path]], stream: Stream, skip: Callable[[str, InputError], None] | None = None
) -> Iterator[tuple[list[str], Array]]:
    """Ids and pixels. A batch ends early where the shape changes. With `skip`, an unreadable file is no error."""
    size, ids, images = stream.grader.calling.size or stream.recipe.size, list[str](), list[Array]()
    for name, file in files:
        try:
            image = square_image(file, size, stream.grader.fit) if size else np.asarray(open_image(file))
        except InputError as error:
            if not skip:
                raise
            skip(name, error)
            continue
        if images and image.shape != images[0].shape:
            yield ids, np.stack(images)
            ids, images = [], []
        ids.append(name)
        images.append(image)
        if len(images) == stream.recipe.batch or len(images) * image.size > 3 * MOST_PIXELS:
            yield ids, np.stack(images)
            ids, images = [], []
    if images:
        yield ids, np.stack(images)
