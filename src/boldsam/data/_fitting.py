"""The preprocessing that some data and a recipe call for, learnt from training examples alone."""

from dataclasses import replace

import numpy as np

from boldsam.data._examples import Data, Examples
from boldsam.errors import InputError
from boldsam.inputs.encoding import Encoding
from boldsam.inputs.kinds import FLOATS, IMAGES
from boldsam.inputs.log_mel import LogMel
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.standardization import WindowScaling, chunks
from boldsam.recipe import Recipe
from boldsam.recipe.presets import TABLE_MODEL


def is_table(data: Data) -> bool:
    return data.columns is not None and data.train.inputs.ndim == 2


def has_words_or_gaps(data: Data) -> bool:
    parts = (chunk for part in (data.train, data.test) for chunk in chunks(part.inputs))
    return is_table(data) and bool(data.categories or any(np.isnan(part).any() for part in parts))


def is_encoded(data: Data, recipe: Recipe) -> bool:
    if recipe.model == TABLE_MODEL and not is_table(data):
        raise InputError(f"{TABLE_MODEL} is for tables with named columns: use mlp")
    return recipe.model == TABLE_MODEL or has_words_or_gaps(data)


def fitted(data: Data, train: Examples, recipe: Recipe) -> Preprocessing:
    inputs = train.inputs
    if data.sample_rate:
        return LogMel.fit(inputs, data.sample_rate)
    if is_encoded(data, recipe):
        as_signs = recipe.model == TABLE_MODEL
        found = Encoding.fit(inputs, data.columns or (), data.categories or {}, as_signs)
        if not found.features:
            raise InputError("no column varies among the training rows")
        return found
    if recipe.time_axis == 1:
        hop = int(recipe.hop or max(1, inputs.shape[1] // 2))
        scaling = WindowScaling.fit(inputs, data.columns, data.standardize, hop, recipe.group)
        return replace(scaling, clock=None if data.clock is None else dict(data.clock))
    kind = IMAGES if IMAGES.holds(inputs) else FLOATS
    return kind.fit(inputs, data.columns, data.standardize, data.pixel_range)
