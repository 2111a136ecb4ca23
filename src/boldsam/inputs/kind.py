"""What differs from one kind of input to another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.inputs.images.standardization import shape_mismatch
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.sources.losses import Losses

Shape = tuple[int, ...]
Columns = Sequence[str] | None
Named = Iterator[tuple[str, np.ndarray | InputError]]

_MOST_DENSE_PIXELS = 32 * 32


def signal_augmentation(
    given: Mapping[str, Any], kind: str, known: Sequence[str]
) -> dict[str, Any]:
    asked = [*given.get("augment", ()), *filter(given.get, ("crop", "flip", "cutout"))]
    if other := [name for name in asked if name not in (*known, "none")]:
        raise InputError(f"{kind} has no {other[0]}: augment with none, or {', '.join(known)}")
    return {"augment": list(known)}


class InputKind(ABC):
    """`inputs` are examples as `Examples` stores them, and `shape` is one as a model takes it."""

    name: str
    types: tuple[type, ...]  # Of an array's elements.
    preprocessing: type[Preprocessing]
    things = "images"  # What a warning counts.

    @abstractmethod
    def examples(self, given: Any, shape: Shape, fitted: Preprocessing) -> Iterator[np.ndarray]:
        """Whatever users pass to `predict`, as stored examples."""

    @abstractmethod
    def read(self, path: Path, shape: Shape, fitted: Preprocessing, losses: Losses) -> Named:
        """Each example at a path, or what is wrong with it. Raises if there is none to name."""

    def read_all(self, paths: Iterable[Path], shape: Shape, fitted: Preprocessing) -> Named:
        """As `read`, but it goes on after any mistake, and at the end warns of what was lost."""
        losses = Losses(self.things)
        for path in paths:
            try:
                yield from self.read(path.expanduser(), shape, fitted, losses)
            except InputError as error:
                yield str(path.expanduser()), error
        losses.warn(shape)

    def read_in_hops(
        self, paths: Iterable[Path], shape: Shape, fitted: Any, hop: float
    ) -> Iterator[tuple[dict[str, Any], np.ndarray | InputError]]:
        """As `read_all`, for windows that start every `hop`. Each comes with where it lies."""
        raise InputError("--hop is for a model of sound, or of a table's series: leave it out")

    def holds(self, inputs: Any) -> bool:
        return issubclass(inputs.dtype.type, self.types)

    def shape_of(self, inputs: Any) -> Shape:
        return inputs.shape[1:]

    def stored_shape(self, shape: Shape, fitted: Any = None) -> Shape:
        return shape

    def checked(self, inputs: Any, shape: Shape, owner: object, fitted: Any = None) -> np.ndarray:
        inputs, stored = np.asarray(inputs), self.stored_shape(shape, fitted)
        if not self.holds(inputs) or inputs.shape[1:] != stored:
            raise InputError(f"{owner} takes {self.name} of {shape_mismatch(stored, inputs)}")
        return inputs

    def default_model(self, shape: Shape) -> str:
        channels, *sides = shape
        is_convolved = len(sides) == 2 and (channels == 3 or math.prod(sides) > _MOST_DENSE_PIXELS)
        return "resnet-tiny" if is_convolved else "mlp"

    def augmentation(
        self, shape: Shape, given: Mapping[str, Any], crop_share: float
    ) -> dict[str, Any]:
        """The recipe's defaults. With a `crop_share` of 0 there is no flip unless it is named."""
        (channels, *sides), names = shape, given.get("augment")
        if other := sorted({*(names or ())} - {"none", "crop", "flip", "cutout"}):
            raise InputError(f"the augmentation {other[0]} is for sound or series: leave it out")
        if len(sides) != 2:
            if {*(names or ())} - {"none"} or any(map(given.get, ("crop", "flip", "cutout"))):
                raise InputError("this data holds no images to crop, flip or cut: leave that out")
            return {"crop": 0, "flip": False, "cutout": 0}
        if names is None:
            # Grey sets are often digits or letters, which a mirror ruins.
            flip = channels == 3 and crop_share > 0
            return {"crop": int(crop_share * min(sides)), "flip": flip, "cutout": 0}
        return {
            "crop": max(1, int((crop_share or 1 / 8) * min(sides))) * ("crop" in names),
            "flip": "flip" in names,
            "cutout": max(1, min(sides) // 4) * ("cutout" in names),
        }
