"""How images are read, and the defaults of all inputs that have a height and a width."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts
from boldsam.examples.rows import chunks
from boldsam.inputs.images._cifar import read_cifar_archive, read_cifar_folder
from boldsam.inputs.images._idx import read_idx
from boldsam.inputs.images._parquet import read_parquet
from boldsam.inputs.images.decoding import IMAGE_FILES, read_image
from boldsam.inputs.images.stacking import resized, stacked
from boldsam.inputs.images.standardization import DeepStandardization, Standardization
from boldsam.inputs.kind import Batcher, Earlier, InputKind, Rank, Reader
from boldsam.inputs.preprocessing import Preprocessing, Shape
from boldsam.recipe.presets import IMAGE_MODEL
from boldsam.recipe.values import IMAGE_AUGMENTATIONS
from boldsam.sources.pool import Pool
from boldsam.sources.reading import Reading

if TYPE_CHECKING:
    from boldsam.recipe import Recipe

_MOST_DENSE_PIXELS = 32 * 32
_OFF = {"crop": 0, "flip": False, "cutout": 0}
_STOPS = 1.25


def _are_photos(shape: Shape, given: Mapping[str, Any]) -> bool:
    """Tell photos from sets that were always grey, which are often digits or letters."""
    return shape[0] == 3 or bool(given.get("grey"))


class Spatial(InputKind):
    """Inputs that are convolved, cropped and mirrored if they are (channels, height, width)."""

    def default_model(self, shape: Shape) -> str:
        channels, *sides = shape
        is_convolved = len(sides) == 2 and (channels == 3 or math.prod(sides) > _MOST_DENSE_PIXELS)
        return IMAGE_MODEL if is_convolved else "mlp"

    def augmentation(
        self, shape: Shape, given: Mapping[str, Any], crop_share: float
    ) -> dict[str, Any]:
        sides, names = shape[1:], given.get("augment")
        if given.get("exposure") or "exposure" in (names or ()):
            raise InputError("exposure is for images of pixels from 0 to 255: leave it out")
        if other := sorted({*(names or ())} - {"none", *_OFF}):
            raise InputError(f"the augmentation {other[0]} is for sound or series: leave it out")
        if len(sides) != 2:
            if {*(names or ())} - {"none"} or any(map(given.get, _OFF)):
                raise InputError("this data holds no images to crop, flip or cut: leave that out")
            return dict(_OFF)
        if names is None:
            flip = _are_photos(shape, given) and crop_share > 0
            return {"crop": int(crop_share * min(sides)), "flip": flip, "cutout": 0}
        return {
            "crop": max(1, int((crop_share or 1 / 8) * min(sides))) * ("crop" in names),
            "flip": "flip" in names,
            "cutout": max(1, min(sides) // 4) * ("cutout" in names),
        }

    def augmentations_in(self, recipe: Recipe) -> list[str]:
        return [key for key in IMAGE_AUGMENTATIONS if getattr(recipe, key)]

    def without(self, recipe: Recipe, names: Collection[str]) -> Recipe:
        return recipe | {key: _OFF.get(key, 0) for key in names}

    def batches(
        self, inputs: Any, fitted: Any, recipe: Recipe, plain: Callable[[np.ndarray], Any]
    ) -> Batcher:
        from boldsam.inputs.images.augmentation import augment, check_sizes

        if inputs.ndim != 4 or not any(getattr(recipe, key) for key in _OFF):
            return super().batches(inputs, fitted, recipe, plain)
        height, width = fitted(inputs[:1]).shape[2:]
        check_sizes(height, width, recipe.crop, recipe.cutout)
        keys = {key: getattr(recipe, key) for key in _OFF}
        return lambda rows, generator: augment(plain(rows), **keys, generator=generator)

    def outline(self, batch: Any, recipe: Recipe) -> Any:
        from boldsam.inputs.images.augmentation import picture_outline

        return picture_outline(batch)


class Images(Spatial):
    name, files = "images", IMAGE_FILES
    preprocessings = Standardization, DeepStandardization
    owns = {"image_size": "images", "grey": "images"}

    def claims(self, facts: Facts, recipe: Recipe | None) -> bool:
        return facts.some_inputs.dtype == np.uint8 and not facts.sample_rate

    def check(self, data: BaseData) -> None:
        if not data.standardize:
            raise InputError("uint8 images are always standardised: pass floats instead")

    def input_shape(self, facts: Facts) -> Shape:
        _, height, width, channels = facts.some_inputs.shape
        return channels, height, width

    def augmentation(
        self, shape: Shape, given: Mapping[str, Any], crop_share: float
    ) -> dict[str, Any]:
        names = given.get("augment")
        others = names and [name for name in names if name != "exposure"]
        keys = super().augmentation(shape, {**given, "augment": others, "exposure": 0}, crop_share)
        is_exposed = keys["flip"] if names is None else "exposure" in names
        return keys | {"exposure": _STOPS} if is_exposed else keys

    def batches(
        self, inputs: Any, fitted: Any, recipe: Recipe, plain: Callable[[np.ndarray], Any]
    ) -> Batcher:
        from boldsam.inputs.images.augmentation import exposed

        moved, stops = super().batches(inputs, fitted, recipe, plain), recipe.exposure
        if not stops:
            return moved
        return lambda rows, generator: exposed(moved(rows, generator), fitted, stops, generator)

    def readers(self) -> list[tuple[Rank, Reader]]:
        return [
            (Rank.NAMED, read_idx),
            (Rank.NAMED, read_cifar_folder),
            (Rank.NAMED, partial(read_parquet, needs_parts=True)),
            (Rank.OTHER, read_parquet),
            (Rank.LAST, read_cifar_archive),
        ]

    def read_files(
        self, files: list[Path], train_size: int, reading: Reading
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        named = [(path, path) for path in files]
        inputs, ends = stacked(named, lambda item, *how: read_image(item[1], *how), reading)
        if len(inputs) > 1 and all((chunk == inputs[0]).all() for chunk in chunks(inputs)):
            raise InputError(
                f"every image in {os.path.commonpath(files)} decodes to the same pixels: check for "
                "white drawings on a transparent ground, or for differences at the edges or in "
                "later frames alone"
            )
        return inputs, np.ones(len(files), bool), {"pixel_range": ends}

    def adapted(self, pool: Pool, reading: Reading) -> Pool:
        channels, *size = self.input_shape(pool)
        shape = (1 if reading.grey else channels, *(reading.image_size or size))
        return resized(pool, shape, reading.grey)

    def content(self, pool: Pool) -> str:
        return "images"

    def like(self, first: Pool, reading: Reading) -> Reading:
        shape = self.input_shape(first)
        return reading._replace(files=IMAGE_FILES.plural, like=shape, pixel_range=first.pixel_range)

    def matched(self, pool: Pool, first: Pool) -> Pool:
        return resized(pool, self.input_shape(first))

    def fit(
        self, data: BaseData, train: Examples, recipe: Recipe, earlier: Earlier
    ) -> Preprocessing:
        found, ends = Standardization.fit(train.inputs), data.pixel_range
        return found if ends is None else DeepStandardization(found.mean, found.std, list(ends))
