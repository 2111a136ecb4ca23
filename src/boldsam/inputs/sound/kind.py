"""How sound is read for training, and which model and augmentation it gets."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts
from boldsam.inputs.kind import Batcher, Earlier, InputKind, Rank, Reader
from boldsam.inputs.preprocessing import Preprocessing, Shape
from boldsam.inputs.sound._stacking import are_in_silence, stacked_clips
from boldsam.inputs.sound.bands import RATES
from boldsam.inputs.sound.causal_mel import CausalMel
from boldsam.inputs.sound.clips import LONGEST_WINDOW, Clips
from boldsam.inputs.sound.log_mel import LogMel
from boldsam.inputs.sound.machine import read_machine
from boldsam.inputs.sound.recordings import SOUND_FILES
from boldsam.inputs.sound.timbre import Timbre
from boldsam.migrations.readers import rules_of
from boldsam.sources.pool import Pool
from boldsam.sources.reading import Reading

if TYPE_CHECKING:
    from boldsam.recipe import Recipe

_STAGES = "32x1,64x2,64x2"  # Sound needs a smaller model, and fewer steps, than photographs do.
_LOOKED_AT = 100  # Clips of each class.
_CAUSAL, _LISTENING = "causal", {"epochs": 40}
_TIMBRE_BANDS = 24, 16, 8, 4


class Sound(InputKind):
    name, files, most_shown = "sound", SOUND_FILES, 300_000
    preprocessings, owns = (CausalMel, LogMel, Timbre), {"background": "clips of sound"}
    augmentations = "gain", "masks", "noise", "shift", "stretch"

    def claims(self, facts: Facts, recipe: Recipe | None) -> bool:
        return bool(facts.sample_rate) or facts.some_inputs.dtype == np.int16

    def check(self, data: BaseData) -> None:
        is_sound = data.some_inputs.dtype == np.int16 and data.sample_rate in RATES
        if not (is_sound and (front_end := _front_end(data)).fits(front_end.shape)):
            raise InputError(
                f"sound must be int16 clips of 0.1 to {LONGEST_WINDOW} seconds, with a sample_rate "
                f"of {' or '.join(map(str, RATES))}"
            )

    def input_shape(self, facts: Facts) -> Shape:
        return _front_end(facts).shape

    def readers(self) -> list[tuple[Rank, Reader]]:
        return [(Rank.ASKED, read_machine)]

    def front_ends_for_anomalies(
        self, data: BaseData, train: Examples, recipe: Recipe
    ) -> list[list[Preprocessing]]:
        sizes = data.sample_rate or 0, train.inputs.shape[1]
        return [[Timbre.of(*sizes, bands) for bands in _TIMBRE_BANDS]]

    def read_files(
        self, files: list[Path], train_size: int, reading: Reading
    ) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        clips, is_read, rate = stacked_clips(files, train_size, reading)
        return clips, is_read, {"sample_rate": rate}

    def content(self, pool: Pool) -> str:
        return f"sound in clips of {pool.some_inputs.shape[1]:,} samples at {pool.sample_rate:,} Hz"

    def like(self, first: Pool, reading: Reading) -> Reading:
        alike = _front_end(first).fitting(reading, self.input_shape(first))
        return alike._replace(pads_with_silence=reading.pads_with_silence)

    def defaults(self, given: Recipe, data: BaseData, earlier: Earlier) -> dict[str, Any]:
        if given.background:
            own = {"model": _CAUSAL, "false_alarms": 1, "batch_size": 128}
            own |= {"augment": list(self.augmentations)} | ({} if given.minutes else _LISTENING)
            return {key: value for key, value in own.items() if key not in given}
        if "model" in given:
            return {}
        is_sized = given.budget or given.width or given.stages
        return {"model": "resnet-budget", **({} if is_sized else {"stages": _STAGES})}

    def fit(
        self, data: BaseData, train: Examples, recipe: Recipe, earlier: Earlier
    ) -> Preprocessing:
        rate, run = _front_end(data).rate, earlier.get("init")
        own: Clips = CausalMel.of(rate, train.inputs.shape[1])
        others = [type(other.preprocessing) for other in earlier.values()]
        # Where the whole clip is at hand, its own means serve a new speaker far better.
        if not (recipe.background or recipe.model == _CAUSAL or CausalMel in others):
            keeps = rules_of(recipe.reader).keeps_steady_sounds and not _are_bare_words(train)
            own = LogMel.fit(train.inputs, rate, keeps)
        if run and isinstance(theirs := run.preprocessing, Clips) and theirs.rate != own.rate:
            raise InputError(
                f"cannot start from {run.path}: it takes sound at {theirs.rate:,} Hz, and these "
                f"clips are read at {own.rate:,}. Convert them to its rate"
            )
        return own

    def in_words(self, data: BaseData, fitted: Any, recipe: Recipe) -> list[str]:
        if isinstance(fitted, Timbre):
            return [
                f"Each window has {fitted.samples / fitted.rate:g} s at {fitted.rate:,} Hz. The "
                f"model takes the loudness of {len(fitted.edges) - 1} bands, and how that varies."
            ]
        return [
            f"Each clip becomes {fitted.samples / fitted.rate:g} s at {fitted.rate:,} Hz, and then "
            f"{fitted.shape[1]} frames of {fitted.bands} bands."
        ]

    def batches(
        self, inputs: Any, fitted: Any, recipe: Recipe, plain: Callable[[np.ndarray], Any]
    ) -> Batcher:
        from boldsam.inputs.sound.augmentation import sound_batches

        return sound_batches(inputs, fitted, recipe.augment or ())

    def outline(self, batch: Any, recipe: Recipe) -> Any:
        from boldsam.inputs.images.augmentation import picture_outline

        return picture_outline(batch)


def _are_bare_words(train: Examples) -> bool:
    """Say whether no class has a steady sound. Keeping none then serves new speakers best."""
    classes = (np.flatnonzero(train.labels == label) for label in np.unique(train.labels))
    return all(are_in_silence(train.inputs[rows[:_LOOKED_AT]]) for rows in classes)


def _front_end(facts: Facts) -> LogMel:
    """Return the front end for these clips, before it is fitted to them."""
    return LogMel.of(facts.sample_rate or 0, facts.some_inputs.shape[1])
