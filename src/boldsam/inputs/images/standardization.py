"""The preprocessing of images, which also reads them for a trained model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from boldsam._core import c_text
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData
from boldsam.examples.rows import chunks
from boldsam.inputs.images.decoding import IMAGE_FILES, for_model, pixels_of, read_image
from boldsam.inputs.preprocessing import (
    FileInput,
    Preprocessing,
    Shape,
    has_scales,
    is_float32,
    moments_flaw,
)
from boldsam.inputs.previews import Preview
from boldsam.sources.losses import Loss
from boldsam.sources.reading import Reading

_ALL_16_BITS = [0, 1 << 16]  # How a model that stores no range reads images of over 8 bits.
_SPARE = 1.01
_LONGEST_SIDE = 2048  # For which `model_frame` can count in 32 bits.


@dataclass(frozen=True)
class Standardization(FileInput):
    """Standardises each channel of uint8 images, as (pixel/255 − mean)/std."""

    mean: list[float]
    std: list[float]

    name, dtype, things, files = "uint8 images", np.uint8, "images", IMAGE_FILES
    scales, takes_pixels = ("mean", "std"), True

    @classmethod
    def fit(cls, images: Any) -> Self:
        """Learn each channel's mean and deviation from histograms, which no order changes."""
        counts = np.zeros((images.shape[-1], 256), np.int64)
        for chunk in chunks(images):
            for channel, histogram in enumerate(counts):
                histogram += np.bincount(chunk[..., channel].ravel(), None, 256)
        levels = np.arange(256) / 255
        shares = counts / counts.sum(axis=1, keepdims=True)
        mean = (shares * levels).sum(axis=1)
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
        return cls(mean.tolist(), np.where(std > 0, std, 1).tolist())

    def __call__(self, images: Any) -> np.ndarray:
        """Turn uint8 [n, height, width, channels] into float32 [n, channels, height, width]."""
        # Whole rows at once: NumPy is slow to broadcast over a last axis of three.
        row = (images.shape[2], 1)
        mean, std = (np.tile(np.array(v, np.float32), row) for v in (self.mean, self.std))
        x = np.asarray(images).astype(np.float32)
        x -= 255 * mean
        x /= 255 * std
        return x.transpose(0, 3, 1, 2)

    @property
    def exponent(self) -> int | None:
        """The finest for which black and white fit 16 bits, however `whole_terms` rounds."""
        mean, std = np.array(self.mean), np.array(self.std)
        farthest = (np.maximum(mean, 1 - mean) / std).max()
        return int(np.frexp(farthest * _SPARE)[1]) - 15

    def whole_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's whole scale and shift, such that `whole` is pixel·scale − shift."""
        scales = np.rint(np.ldexp(1 / (255 * np.array(self.std)), -(self.exponent or 0)))
        return scales.astype(np.int32), np.rint(255 * np.array(self.mean) * scales).astype(np.int32)

    def whole(self, images: Any) -> np.ndarray:
        scales, shifts = (np.tile(own, (images.shape[2], 1)) for own in self.whole_terms())
        return (np.asarray(images) * scales - shifts).astype(np.int16).transpose(0, 3, 1, 2)

    def preview(self, example: np.ndarray) -> Preview:
        return Preview(picture=example if example.shape[2] == 3 else example[..., :1])

    def on_device(self, send: Callable[[np.ndarray], Any]) -> tuple[Callable[[Any], Any], ...]:
        mean, std = (send(255 * np.array(v, np.float32)) for v in (self.mean, self.std))
        return lambda pixels: pixels, lambda pixels: ((pixels - mean) / std).permute(0, 3, 1, 2)

    def fits(self, shape: Shape) -> bool:
        return has_scales(self, shape[0])

    def flaw(self, shape: Shape) -> str | None:
        if len(shape) != 3:
            return "preprocessing needs inputs of [channels, height, width], or columns"
        return moments_flaw(self, shape[0])

    def summary(self) -> str:
        return "images"

    def stored_shape(self, shape: Shape) -> Shape:
        return *shape[1:], shape[0]

    def is_one(self, array: np.ndarray, shape: Shape) -> bool:
        is_grey_stack = array.ndim == 3 and array.shape[2] > 4 and shape[0] == 1
        return array.ndim != 4 and not is_grey_stack

    def example(self, given: Any, shape: Shape, lost: set[Loss]) -> np.ndarray:
        ends = _range_of(self)
        if isinstance(given, Path):
            given = read_image(given, lost, bool(ends))
        elif isinstance(given, Image.Image):
            given = pixels_of(given, lost, bool(ends))
        elif not isinstance(given, np.ndarray):
            raise InputError(f"an image is a path, a PIL image or an array, not {type(given)}")
        else:
            is_deep = ends and given.dtype == np.uint16 and given.shape[2:] in ((), (1,), (3,))
            if not ((is_deep or given.dtype == np.uint8) and given.ndim in (2, 3) and given.size):
                raise InputError(
                    "an image must be uint8 of shape [height, width, channels], "
                    f"not {given.dtype} of shape {list(given.shape)}"
                )
        return for_model(np.atleast_3d(given), shape, ends, lost)

    def settled(self, reading: Reading) -> Reading:
        return reading._replace(pixel_range=_range_of(self))

    def require_suitable(self, data: BaseData) -> None:
        if data.pixel_range and list(data.pixel_range) != (_range_of(self) or _ALL_16_BITS):
            raise InputError(
                "the data's images were read with another range of values than the model's: pass "
                "their path or Dataset instead"
            )

    def with_scales_of(self, theirs: Any) -> Self:
        return super().with_scales_of(theirs) if _range_of(self) == _range_of(theirs) else self

    def require_like(self, other: Preprocessing, teacher: Path) -> None:
        if (_range_of(self) or _ALL_16_BITS) != (_range_of(other) or _ALL_16_BITS):
            raise InputError(
                f"the teacher {teacher} read its images with another range of values: train both "
                "on one kind"
            )

    def c_input(self, shape: Shape) -> str:
        count, height, width = shape
        colours = {1: "one grey level", 3: "red, green and blue"}.get(count, f"{count} channels")
        return f"an image {width} wide and {height} high, row by row, with {colours} for each pixel"

    def _suits_a_camera(self, shape: Shape) -> bool:
        return shape[0] in (1, 3) and max(shape) <= _LONGEST_SIDE and not _range_of(self)

    def c_helpers(self, shape: Shape) -> str:
        sizes = zip(("CHANNELS", "HEIGHT", "WIDTH"), shape, strict=True)
        macros = "".join(f"#define MODEL_{name} {size}\n" for name, size in sizes)
        helper = f"\n{c_text.source(__package__, 'frame.c')}\n" * self._suits_a_camera(shape)
        return f"\n{macros}{helper}"

    def sketch(self, shape: Shape) -> tuple[str, str]:
        if not self._suits_a_camera(shape):
            return super().sketch(shape)
        return "look", c_text.source(__package__, "look.ino")

    def write_c(self, stage: Any) -> None:
        if stage.is_integer:
            scales, shifts = (stage.array("terms", own) for own in self.whole_terms())
            stage.value = f"(int16_t)(input[{stage.flat_index} + c] * {scales}[c] - {shifts}[c])"
            stage.spend(np.prod(stage.job.shape), plain=3)
            return
        mean, std = (np.float32(255) * np.array(v, np.float32) for v in (self.mean, self.std))
        centred = f"(float)input[{stage.flat_index} + c] - {stage.array('means', mean)}[c]"
        stage.value = f"({centred}) / {stage.array('deviations', std)}[c]"
        stage.spend(np.prod(stage.job.shape), plain=3, convert=1, add=1, divide=1)


@dataclass(frozen=True)
class DeepStandardization(Standardization):
    """Standardises images of over 8 bits, whose values in `pixel_range` become the 256 levels."""

    pixel_range: list[float]

    def flaw(self, shape: Shape) -> str | None:
        ends = self.pixel_range
        is_pair = isinstance(ends, list) and len(ends) == 2 and all(map(is_float32, ends))
        if not (is_pair and ends[1] - ends[0] > 1e-31):
            return "pixel_range must be two finite numbers, the lower one first"
        return super().flaw(shape)


def _range_of(fitted: Preprocessing) -> list[float] | None:
    return fitted.pixel_range if isinstance(fitted, DeepStandardization) else None
