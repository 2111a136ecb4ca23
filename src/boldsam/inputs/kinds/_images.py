"""Images, stored as uint8 [n, height, width, channels]."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from boldsam.errors import InputError
from boldsam.inputs.images import fitted, images_below, pixels_of, read_image
from boldsam.inputs.kinds._kind import Columns, InputKind, Named, Shape
from boldsam.inputs.standardization import Standardization


class Images(InputKind):
    name, preprocessing = "uint8 images", Standardization

    def holds(self, inputs: Any) -> bool:
        return inputs.dtype == np.uint8

    def fit(self, inputs: Any, columns: Columns, standardize: bool) -> Standardization:
        return Standardization.fit(inputs)

    def shape_of(self, inputs: Any) -> Shape:
        return inputs.shape[3], *inputs.shape[1:3]

    def stored_shape(self, shape: Shape) -> Shape:
        return *shape[1:], shape[0]

    def fitted(self, inputs: np.ndarray, shape: Shape) -> np.ndarray:
        if not self.holds(inputs) or len(shape) != 3:
            return inputs  # `checked` says what is wrong with these.
        return np.stack([fitted(image, shape) for image in inputs])

    def examples(self, given: Any, shape: Shape, columns: Columns) -> Iterator[np.ndarray]:
        if isinstance(given, np.ndarray) and given.dtype.kind not in "UO":
            is_grey_stack = given.ndim == 3 and given.shape[2] > 4 and shape[0] == 1
            is_lone = given.ndim != 4 and not is_grey_stack
        else:
            is_lone = isinstance(given, str | bytes) or not isinstance(given, Iterable)
        return (fitted(_pixels(image), shape) for image in ([given] if is_lone else given))

    def read(self, path: Path, shape: Shape, columns: Columns) -> Named:
        try:
            files = images_below(path) if path.is_dir() else [path]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        if not files:
            raise InputError(f"{path} holds no images")
        for file in files:
            try:
                yield str(file), fitted(_pixels(file), shape)
            except InputError as error:
                yield str(file), error


def _pixels(image: Any) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        image = read_image(Path(image).expanduser())
    elif isinstance(image, Image.Image):
        image = pixels_of(image)
    elif not isinstance(image, np.ndarray):
        raise InputError(f"an image is a path, a PIL image or an array, not {type(image)}")
    if image.dtype != np.uint8 or image.ndim not in (2, 3) or not image.size:
        raise InputError(
            "an image must be uint8 of shape [height, width, channels], "
            f"not {image.dtype} of shape {list(image.shape)}"
        )
    return np.atleast_3d(image)
