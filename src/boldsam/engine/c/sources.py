"""The sources of stages: for each operation, a function that adds its C code to a `Stage`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from boldsam.engine.c import convolutions
from boldsam.engine.c.stage import Stage
from boldsam.engine.plan.stages import Constant


def _pool(stage: Stage, preprocessing: Any) -> None:
    settings, channels = stage.job.node.settings, stage.sums("pool")
    rows, columns = (stage.array(k, np.array(settings[k], np.int32)) for k in ("rows", "columns"))
    stage.rows_read = lambda y: range(*settings["rows"][y])
    source = f"BS_{settings['kind'].upper()}, {stage.rows(stage.job.inputs[0])}, {channels}"
    stage.call = f"bs_pool({source}, {rows} + 2 * y, {columns} + 2 * x, sums);"


def _softmax(stage: Stage, preprocessing: Any) -> None:
    channels, is_log = stage.sums("softmax"), int(stage.job.node.settings["log"])
    row = f"(const float *)bs_row({stage.rows(stage.job.inputs[0])}, y)"
    stage.call = f"bs_softmax({row} + x * {channels}, {channels}, {is_log}, sums);"


def _constant(stage: Stage, preprocessing: Any) -> None:
    node = stage.job.node
    values = stage.reals("values", Constant(node.tensors["value"], node.protected.get("value")))
    stage.value = f"{values}[{stage.flat_index} + c]"


def _as_digits(places: np.ndarray) -> list[np.ndarray]:
    """Split a table of places into short tables whose entries add up to them, as gather.c reads."""
    for base in (n for n in range(2, math.isqrt(len(places)) * 8) if len(places) % n == 0):
        if base == len(places) or not (places >= 0).any():
            break
        blocks = places.reshape(-1, base)
        low = blocks[(blocks >= 0).any(axis=1).argmax()]
        least = int(low[low >= 0].min())
        low = np.where(low < 0, -1, low - least)
        high = blocks[:, int((low == 0).argmax())]
        if np.array_equal(
            blocks, np.where((low < 0) | (high[:, None] < 0), -1, low + high[:, None])
        ):
            return [low, *_as_digits(high)]
    return [places]


def _gather(stage: Stage, preprocessing: Any) -> None:
    job = stage.job
    assert job.positions is not None
    height, width, given = job.inputs[0].shape
    own, starts = job.positions[0, 0], given * np.arange(height * width).reshape(height, width, 1)
    widens = 0 <= own.min() <= own.max() < given < len(own)
    if widens and np.array_equal(job.positions, starts + own):  # It repeats each pixel's channels.
        row = f"(const float *)bs_row({stage.rows(job.inputs[0])}, y)"
        stage.locals.append(f"const float *own = {row};")
        stage.value = f"own[x * {given} + {stage.array('channels', own.astype(np.int32))}[c]]"
        return
    channels = stage.sums("gather")
    places, row_size = job.positions.reshape(job.shape[0], -1), math.prod(job.inputs[0].shape[1:])
    stage.rows_read = lambda y: np.unique(places[y][places[y] >= 0] // row_size).tolist()
    digits = _as_digits(places.ravel())
    bases = stage.array("bases", np.array(list(map(len, digits)), np.int32))
    tables = stage.array("places", np.concatenate(digits).astype(np.int32))
    source = f"{stage.rows(job.inputs[0])}, {row_size}, {bases}, {len(digits)}, {tables}"
    stage.call = f"bs_gather({source}, {stage.flat_index}, {channels}, sums);"


SOURCES: dict[str, Callable[[Stage, Any], None]] = {
    "conv": convolutions.real,
    "binary": convolutions.binary,
    "pixels": convolutions.pixels,
    "pool": _pool,
    "softmax": _softmax,
    "constant": _constant,
    "gather": _gather,
    "preprocess": lambda stage, preprocessing: preprocessing.write_c(stage),
}
