"""The parts into which a recipe divides the training data."""

import hashlib
from typing import Any

import numpy as np

from boldsam.data import Data, Examples
from boldsam.data.internal import held_out_indices, split_unread
from boldsam.runs._settings import Settings


def holdout_of(data: Data, recipe: Settings) -> np.ndarray:
    """The positions of S₁, which training never reads."""
    return held_out_indices(len(data.train), recipe.get("holdout", 0), recipe["seed"])


def describe_holdout(indices: np.ndarray) -> dict[str, Any]:
    digest = hashlib.sha256(indices.astype("<i8").tobytes()).hexdigest()
    return {"holdout": len(indices), "holdout_sha256": digest} if len(indices) else {}


def parts_of(data: Data, recipe: Settings) -> tuple[Examples, Examples]:
    """The training and validation examples, whose inputs are read only as they are used."""
    train = data.train
    if len(held := holdout_of(data, recipe)):
        train = train._select(np.delete(np.arange(len(train)), held))
    return split_unread(
        train,
        len(data.classes),
        recipe["validation"],
        recipe.get("train_size"),
        recipe["label_noise"],
        recipe["seed"],
    )
