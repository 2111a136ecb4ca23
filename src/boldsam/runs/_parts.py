"""The parts into which a recipe divides the training data."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from boldsam.data import Data, Examples, split
from boldsam.data._split import held_out_indices
from boldsam.runs._settings import Settings


def holdout_of(data: Data, recipe: Settings) -> np.ndarray:
    """The positions of S₁, which training never reads."""
    return held_out_indices(len(data.train), recipe.get("holdout", 0), recipe["seed"])


def describe_holdout(indices: np.ndarray) -> dict[str, Any]:
    digest = hashlib.sha256(indices.astype("<i8").tobytes()).hexdigest()
    return {"holdout": len(indices), "holdout_sha256": digest} if len(indices) else {}


def parts_of(data: Data, recipe: Settings) -> tuple[Examples, Examples]:
    """The training and validation examples."""
    if len(held := holdout_of(data, recipe)):
        data = replace(data, train=data.train.take(np.delete(np.arange(len(data.train)), held)))
    return split(
        data,
        recipe["validation"],
        train_size=recipe.get("train_size"),
        label_noise=recipe["label_noise"],
        seed=recipe["seed"],
    )
