"""Teaching a trained classifier to answer "unknown", by its features' distance from known ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from boldsam.engine.format.graph import Graph
from boldsam.errors import TrainingError
from boldsam.examples.labelled import Examples
from boldsam.examples.rows import chunks
from boldsam.inputs.arrays.unclipped import ranges_of
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.models.distance import Doubting, doubted_prediction, with_features
from boldsam.nn.outputs import outputs_of
from boldsam.store import RunFolder
from boldsam.tasks.alarm import Alarm, threshold_for
from boldsam.training.centres import (
    excess_of,
    fitted_distance,
    rounding_of,
    sizes_within,
    with_decoys,
)
from boldsam.training.loop import Trainer

UNKNOWN_RAM = 1024  # The most that the score adds to the arena.
# The instructions that a small one takes, which is far more where floats are done in software.
UNKNOWN_WORK = {"cortex-m0": 250_000, "cortex-m4": 15_000, "rv32": 250_000}
_BUDGET_SHARE, _LEAST_BYTES, _MOST_BYTES = 1 / 6, 1500, 12_288
_MOST_FEATURES, _MOST_CENTRES, _MOST_EXAMPLES = 64, 64, 5000
_JUNK, _DECOYS = 384, (4, 12)
_OUTPUT_WEIGHT = 1.5  # The largest output's spread among known examples, in the distance's.
_MARGINS = 0.5, 2, 8, 32  # By how many of its widths a reading may lie outside its range.


def bytes_for_unknown(budget: int) -> int:
    """Return how many bytes of a budget the classifier leaves to `unknown`."""
    return int(np.clip(_BUDGET_SHARE * budget, _LEAST_BYTES, _MOST_BYTES))


def with_ranges(alarm: Alarm, own: Preprocessing, train: Examples, validation: Examples) -> Alarm:
    """Add the narrowest ranges of readings that use up at most half of the alarm's rate."""
    for margin in _MARGINS if own.dtype is np.float32 else ():
        ranges = ranges_of(train.inputs, own.channel_axis, own.word_columns(), margin)
        alarm = replace(alarm, ranges=ranges)
        parts = chunks(validation.inputs)
        far = sum(alarm.is_out_of_range(part, own.channel_axis).sum() for part in parts)
        if far <= alarm.rate / 2 * len(validation):
            break
    return alarm


class _Features(nn.Module):
    """Gives a classifier's largest output, followed by the features that a distance takes."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        outputs, features = with_features(self.model, x)
        return torch.cat([outputs.amax(1, keepdim=True), features[:, :_MOST_FEATURES]], 1)


def _junk(stored: np.ndarray, own: Preprocessing, seed: int) -> np.ndarray:
    """Make up inputs of no class, like these in type and range: noise, and constants."""
    draws, is_float = np.random.default_rng(seed), stored.dtype.kind == "f"
    channel = own.channel_axis if is_float else 3  # Sound has none.
    others = tuple(axis for axis in range(stored.ndim) if axis != channel)
    x, shape = np.nan_to_num(stored.astype(np.float32)), (_JUNK, *stored.shape[1:])
    low, high, mean, std = (f(x, others, keepdims=True) for f in (np.min, np.max, np.mean, np.std))
    each = (_JUNK, *[1] * (stored.ndim - 1))
    junk = mean + std * 10 ** draws.uniform(-1.5, 0.5, each) * draws.standard_normal(shape, "f")
    junk[::4] = low + (high - low) * draws.random(junk[::4].shape, "f")
    junk[1::4] = low + (high - low) * draws.random((_JUNK // 4, *each[1:]))
    junk[2::8] = low + (high - low) * draws.random((_JUNK // 8, *mean.shape[1:]))
    junk[6::32] = mean
    for column in own.word_columns():
        junk[:, column] = draws.choice(stored[:, column], _JUNK)
    return (junk if is_float else junk.round().clip(low, high)).astype(stored.dtype)


class Unknown(NamedTuple):
    """A run's `unknown`: its alarm with no threshold yet, and what an export would write."""

    alarm: Alarm
    file_of: Callable[..., Graph]

    def finish(self, trainer: Trainer, test: Examples, folder: RunFolder) -> tuple[Alarm, float]:
        """Fit and store the distance, and return the alarm and the share of `test` turned away."""
        model, axis = self._fitted(trainer), trainer.preprocessing.channel_axis
        held = trainer.validation.inputs
        scores = outputs_of(model, held, trainer.preprocess, lambda outputs: outputs)[:, -1]
        is_far = np.concatenate([self.alarm.is_out_of_range(part, axis) for part in chunks(held)])
        scores[is_far] = scores.max()
        threshold = threshold_for(scores, self.alarm.rate, rounding_of(model.unknown))
        alarm = replace(self.alarm, threshold=threshold)
        folder.write_unknown(model.unknown)
        prediction = doubted_prediction(model, alarm, test.inputs, trainer.preprocess, axis)
        return alarm, float(np.mean(prediction.unknown))  # type: ignore[arg-type]

    def _fitted(self, trainer: Trainer) -> Doubting:
        """Return the classifier with the largest distance that fits what is left of its budget."""
        model, recipe = trainer.model, trainer.recipe
        inputs = trainer.batches.train.inputs[:_MOST_EXAMPLES]
        junk = _junk(np.asarray(inputs[:_JUNK]), trainer.preprocessing, recipe.seed)
        found, strange = (
            outputs_of(_Features(model), own, trainer.preprocess, lambda x: x).astype(np.float32)
            for own in (inputs, junk)
        )
        largest, features = found[:, 0], found[:, 1:]
        room = bytes_for_unknown(recipe.budget) if recipe.budget else _MOST_BYTES
        most = min(len(found) // 2, _MOST_CENTRES)
        for size in sizes_within(room, features.shape[1], 2 * most, first=most):
            decoys = int(np.clip(size.centres // 3, *_DECOYS))
            own = size._replace(centres=max(1, size.centres - decoys))
            distance = fitted_distance(features, own, recipe.seed)
            spread = _OUTPUT_WEIGHT * float(distance(torch.from_numpy(features)).std())
            distance.unit.factor.mul_((largest.std() or 1) / (spread or 1))
            distance = with_decoys(distance, features, strange[:, 1:], decoys)
            doubting = Doubting(model, distance.to(next(model.parameters()))).eval()
            if not (recipe.budget and excess_of(self.file_of(doubting, alarm=self.alarm), recipe)):
                return doubting
        raise TrainingError(
            "the trained model leaves no room for unknown: raise --budget, or your other limit"
        )
