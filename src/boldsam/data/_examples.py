"""Labelled images in memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boldsam.errors import InputError


@dataclass(frozen=True, eq=False)
class Examples:
    """`inputs` is uint8 [n, height, width, channels], and `labels` holds n class numbers."""

    inputs: np.ndarray
    labels: np.ndarray

    def __post_init__(self) -> None:
        inputs, labels = np.asarray(self.inputs), np.asarray(self.labels)
        if inputs.dtype != np.uint8 or inputs.ndim != 4 or 0 in inputs.shape[1:]:
            raise InputError(
                "images must be uint8 of shape [n, height, width, channels], "
                f"not {inputs.dtype} of shape {list(inputs.shape)}"
            )
        if labels.shape != inputs.shape[:1] or labels.dtype.kind not in "iu":
            raise InputError(
                f"{len(inputs)} images need as many whole-number labels, "
                f"not {labels.dtype} of shape {list(labels.shape)}"
            )
        object.__setattr__(self, "inputs", np.ascontiguousarray(inputs))
        object.__setattr__(self, "labels", labels.astype(np.int64))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "Examples":
        """The examples at these indices."""
        return Examples(self.inputs[indices], self.labels[indices])


@dataclass(frozen=True, eq=False)
class Data:
    """Training and test examples, with the name of each class."""

    train: Examples
    test: Examples
    classes: Sequence[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(map(str, self.classes)))
        for part, examples in [("training", self.train), ("test", self.test)]:
            if not len(examples):
                raise InputError(f"there are no {part} examples")
            if examples.labels.min() < 0 or examples.labels.max() >= len(self.classes):
                raise InputError(f"{part} labels must be from 0 to {len(self.classes) - 1}")
        shapes = self.train.inputs.shape[1:], self.test.inputs.shape[1:]
        if shapes[0] != shapes[1]:
            raise InputError(f"training images are {shapes[0]}, but test images are {shapes[1]}")

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """(channels, height, width), as `create_model` takes it."""
        height, width, channels = self.train.inputs.shape[1:]
        return channels, height, width


def arrays_of(data: Data) -> dict[str, np.ndarray]:
    return {
        f"{part}.{field}": getattr(getattr(data, part), field)
        for part in ("train", "test")
        for field in ("inputs", "labels")
    }


def digest_of(data: Data) -> str:
    digest = hashlib.sha256()
    for array in arrays_of(data).values():
        digest.update(array.data)
    return digest.hexdigest()


def numbered(classes: int) -> tuple[str, ...]:
    return tuple(map(str, range(classes)))
