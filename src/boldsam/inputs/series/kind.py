"""Which data is a series, and which model and augmentation it gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts
from boldsam.inputs.arrays.scaling import Scaling, scales_of
from boldsam.inputs.arrays.unclipped import unclipped_scales
from boldsam.inputs.kind import Batcher, Earlier, InputKind
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.series._windows import in_windows
from boldsam.inputs.series.choosing import spectrum_wins, with_faults
from boldsam.inputs.series.scaling import WindowScaling
from boldsam.inputs.series.spectrum import Spectrum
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
_SPECTRAL_MODEL, _BANDS, _MOST_SPECTRAL_INPUTS = "mlp", 32, 256
_RIVAL_BANDS, _MOST_RAW_INPUTS = (16, 8, 4, 2), 512  # For an anomaly model.
_STEPS_A_BAND = 5  # Narrower bands hold little but noise, which would drown the others.


class Series(FromTables):
    name, preprocessings = "series", (WindowScaling, Spectrum)
    owns = {"time_axis": "arrays of windows", "front_end": "series"}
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
        if recipe.front_end == "spectrum":
            return _spectrum(data, train, recipe)
        if recipe.time_axis != 1:
            return super().scaling(data, train, recipe)
        return _windowed(data, recipe, scales_of(data, train, 2))

    def fit(
        self, data: BaseData, train: Examples, recipe: Recipe, earlier: Earlier
    ) -> Preprocessing:
        own = super().fit(data, train, recipe, earlier)
        for theirs in (run.preprocessing for run in earlier.values()):
            if isinstance(own, Spectrum) and isinstance(theirs, Spectrum):
                return own.measuring_as(theirs)
        return own

    def after_split(
        self, asked: Recipe, recipe: Recipe, data: BaseData, split: Any, earlier: Earlier
    ) -> dict[str, Any]:
        """Take the spectrum if it is asked for, an earlier run has it, or it validates better."""
        is_spectral = asked.front_end == "spectrum"
        if not asked.front_end and earlier:
            is_spectral = isinstance(next(iter(earlier.values())).preprocessing, Spectrum)
        elif not any(key in asked for key in ("front_end", "model", "stages", "width", "augment")):
            train, validation = split.parts(data)
            is_spectral = len(validation) > 0 and spectrum_wins(
                _spectrum(data, train, recipe), train, validation
            )
        if not is_spectral:
            return {}
        model = asked.model if "model" in asked else _SPECTRAL_MODEL
        if family_of(model).takes != "any" or asked.augment not in (None, ["none"]):
            raise InputError(
                "a spectrum is a row of numbers, for mlp and with no augmentation: leave out the "
                "model and augment, or pass --front-end raw"
            )
        return {"front_end": "spectrum", "model": model, "augment": ["none"]}

    def front_ends_for_anomalies(
        self, data: BaseData, train: Examples, recipe: Recipe
    ) -> list[list[Preprocessing]]:
        axis, rivals = recipe.time_axis or 1, list[Preprocessing]()
        raw = _windowed(data, recipe, unclipped_scales(train.inputs, 3 - axis))
        if recipe.front_end != "raw":
            most = max(_RIVAL_BANDS[-1], train.inputs.shape[axis] // _STEPS_A_BAND)
            counts = (bands for bands in _RIVAL_BANDS if bands <= most)
            spectra = (Spectrum.fit(raw, train.inputs, bands, axis) for bands in counts)
            rivals += {len(own.edges): own for own in spectra}.values()
        # Windows of a log start anywhere. If they keep step with a hum, that will not last.
        are_whole = train.groups is None or len(np.unique(train.groups)) == len(train)
        is_rival = are_whole and train.inputs[0].size <= _MOST_RAW_INPUTS
        if recipe.front_end == "raw" or (is_rival and not recipe.front_end):
            rivals.append(raw if axis == 1 else Scaling(raw.mean, raw.std, None))
        return [[rival] for rival in rivals]

    def with_faults(self, inputs: Any, recipe: Recipe, draws: np.random.Generator) -> np.ndarray:
        return with_faults(inputs, recipe.time_axis or 1, draws)

    def in_words(self, data: BaseData, fitted: Any, recipe: Recipe) -> list[str]:
        length, channels = self.input_shape(data)[:: 1 if recipe.time_axis == 1 else -1]
        named = f": {listed(data.columns)}" if data.columns else ""
        size = f"{length:,} steps of {channels:,} channels{rate_in_words(data.clock)}"
        front_end = "raw window, and not its spectrum"
        if isinstance(fitted, Spectrum):
            front_end = f"spectrum, in {len(fitted.edges) - 1} bands, and not the raw window"
        lines = f"Each window has {size}{named}.", f"The model takes the {front_end}."
        return [*super().in_words(data, fitted, recipe), *lines]

    def batches(
        self, inputs: Any, fitted: Any, recipe: Recipe, plain: Callable[[np.ndarray], Any]
    ) -> Batcher:
        from boldsam.inputs.series.augmentation import augmented_series

        if isinstance(fitted, Spectrum):
            return lambda rows, generator: plain(rows)
        names, upsamples = recipe.augment or (), rules_of(recipe.reader).upsamples_series

        def batch(rows: np.ndarray, generator: Any) -> Any:
            x = plain(rows).transpose(1, axis := recipe.time_axis or 1)
            return augmented_series(x, names, generator, upsamples).transpose(1, axis)

        return batch

    def outline(self, batch: Any, recipe: Recipe) -> Any:
        from boldsam.inputs.series.augmentation import series_outline

        return series_outline(batch.transpose(1, recipe.time_axis))


def _windowed(data: BaseData, recipe: Recipe, scales: dict[str, Any]) -> WindowScaling:
    return WindowScaling(
        columns=list(data.columns or ()) or None,
        hop=int(recipe.hop or max(1, data.train.inputs.shape[recipe.time_axis or 1] // 2)),
        group=recipe.group,
        clock=None if data.clock is None else dict(data.clock),
        **scales,
    )


def _spectrum(data: BaseData, train: Examples, recipe: Recipe) -> Spectrum:
    """Fit the spectrum for a classifier or a regression. Many channels get fewer bands each."""
    axis = recipe.time_axis or 1
    scaling = _windowed(data, recipe, scales_of(data, train, 3 - axis))
    bands = int(np.clip(_MOST_SPECTRAL_INPUTS // len(scaling.mean) - 1, 2, _BANDS))
    return Spectrum.fit(scaling, train.inputs, bands, axis)
