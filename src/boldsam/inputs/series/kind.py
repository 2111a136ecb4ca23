"""Which data is a series, and which model and augmentation it gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts
from boldsam.inputs.arrays.scaling import scales_of
from boldsam.inputs.kind import Batcher, Earlier, InputKind
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.series._windows import in_windows
from boldsam.inputs.series.scaling import WindowScaling
from boldsam.inputs.tables.kind import FromTables
from boldsam.inputs.tables.rows import TableRows
from boldsam.inputs.tables.timeline import rate_in_words
from boldsam.migrations.readers import rules_of
from boldsam.recipe.families import family_of
from boldsam.sources.pool import Pool
from boldsam.sources.reading import Reading

if TYPE_CHECKING:
    from boldsam.recipe import Recipe

_MODEL, _SHORTEST = "resnet-1d", 8


class Series(FromTables):
    name, preprocessings = "series", (WindowScaling,)
    owns = {"time_axis": "arrays of windows"}
    augmentations = "gain", "noise", "shift", "stretch"
    # Its augmentations go by name, unlike those of other arrays.
    augmentation, without = InputKind.augmentation, InputKind.without
    augmentations_in = InputKind.augmentations_in

    def claims(self, facts: Facts, recipe: Recipe | None) -> bool:
        shape = facts.some_inputs.shape[1:]
        if len(shape) != 2 or facts.columns or recipe is None:
            return len(shape) == 2 and bool(facts.columns)
        is_default = "model" not in recipe and max(shape) >= _SHORTEST
        return is_default or bool(recipe.time_axis) or family_of(recipe.model).takes == "series"

    def is_asked_for(self, reading: Reading) -> bool:
        return bool(reading.window)

    def cut(self, whole: Pool, rows: TableRows) -> Pool:
        return in_windows(whole, rows)

    def defaults(self, given: Recipe, data: BaseData, earlier: Earlier) -> dict[str, Any]:
        if data.columns and given.time_axis == 2:
            raise InputError("time_axis is for arrays of windows: leave it out")
        first, second = self.input_shape(data)
        axis = given.time_axis or (1 if data.columns or first > second else 2)
        return {"model": given.model if "model" in given else _MODEL, "time_axis": axis}

    def scaling(self, data: BaseData, train: Examples, recipe: Recipe) -> Preprocessing:
        if recipe.time_axis != 1:
            return super().scaling(data, train, recipe)
        return WindowScaling(
            columns=list(data.columns or ()) or None,
            hop=int(recipe.hop or max(1, train.inputs.shape[1] // 2)),
            group=recipe.group,
            clock=None if data.clock is None else dict(data.clock),
            **scales_of(data, train, 2),
        )

    def in_words(self, data: BaseData, fitted: Any, recipe: Recipe) -> list[str]:
        length, channels = self.input_shape(data)[:: 1 if recipe.time_axis == 1 else -1]
        named = f": {listed(data.columns)}" if data.columns else ""
        size = f"{length:,} steps of {channels:,} channels{rate_in_words(data.clock)}"
        return [*super().in_words(data, fitted, recipe), f"Each window has {size}{named}."]

    def batches(
        self, inputs: Any, fitted: Any, recipe: Recipe, plain: Callable[[np.ndarray], Any]
    ) -> Batcher:
        from boldsam.inputs.series.augmentation import augmented_series

        names, upsamples = recipe.augment or (), rules_of(recipe.reader).upsamples_series

        def batch(rows: np.ndarray, generator: Any) -> Any:
            x = plain(rows).transpose(1, axis := recipe.time_axis or 1)
            return augmented_series(x, names, generator, upsamples).transpose(1, axis)

        return batch

    def outline(self, batch: Any, recipe: Recipe) -> Any:
        from boldsam.inputs.series.augmentation import series_outline

        return series_outline(batch.transpose(1, recipe.time_axis))
