"""What the user can tell us about a grader that we cannot look into."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from cyclopts import Parameter
from da_core import InputError
from da_core.data import Array
from da_core.data.tables import class_name

Answers = Literal["auto", "probabilities", "logits", "grades"]
Pixels = Literal["imagenet", "unit", "raw"]
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Calling:
    """How to call a grader of your own.

    Parameters
    ----------
    classes
        The name of each of the grader's outputs, with commas between. Unless given, they are the grades 0, 1, 2 and up.
    size
        Send each image file as a square of this many pixels a side, without black margins, instead of as it is.
    answers
        What the grader answers with. Needed only where its first answer leaves a doubt.
    pixels
        For an ONNX file, torch module or server of floats: imagenet (normalised), unit (0 to 1) or raw (0 to 255).
    timeout
        The seconds to wait for a model server, at each of four tries.
    """

    classes: str | Sequence[str] = ()
    size: int | None = None
    answers: Answers = "auto"
    pixels: Pixels | None = None
    timeout: float = 60

    def __post_init__(self) -> None:
        names = tuple(map(class_name, self.classes.split(",") if isinstance(self.classes, str) else self.classes))
        if len(set(names)) != len(names) or len(names) == 1 or "" in names:
            raise InputError(f"--classes must name two or more different classes, not {','.join(names)}.")
        object.__setattr__(self, "classes", names)
        if self.size is not None and not 16 <= self.size <= 4096:
            raise InputError(f"--size must lie between 16 and 4096, not {self.size}.")
        if not self.timeout > 0:
            raise InputError(f"--timeout must be above 0, not {self.timeout}.")

    def require_plain(self, folder: str) -> None:
        if self != Calling(timeout=self.timeout):
            raise InputError(f"{folder} knows its own classes, size, answers and pixels. Leave those options out.")

    def scaling(self, name: str) -> Array:
        """What to subtract from each channel's 0 to 255, and what to divide by. A guess would be silently wrong."""
        if self.pixels is None:
            raise InputError(f"{name}: takes floats. Say how it was trained, with --pixels imagenet, unit or raw.")
        scales = {"imagenet": 255 * np.array([IMAGENET_MEAN, IMAGENET_STD]), "unit": [0, 255], "raw": [0, 1]}
        return np.array(scales[self.pixels], np.float32)


PLAIN = Calling()
