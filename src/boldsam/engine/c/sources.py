"""The sources of stages: for each operation, a function that adds its C code to a `Stage`."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from boldsam.engine.c import convolutions
from boldsam.engine.c.stage import Stage
from boldsam.engine.plan.stages import Constant

_SMALL_WINDOW = 9


def _small_window(stage: Stage) -> tuple[int, int, int] | None:
    """Return a pool's rows, columns and stride, if all its windows are alike and small."""
    rows, columns = (np.array(stage.job.node.settings[key]) for key in ("rows", "columns"))
    stride = columns[min(1, len(columns) - 1), 0]
    is_even = np.array_equal(columns[:, 0], stride * np.arange(len(columns)))
    heights, widths = np.unique(np.diff(rows)), np.unique(np.diff(columns))
    if not (is_even and len(heights) == len(widths) == 1):
        return None
    is_small = 0 < heights[0] * widths[0] <= _SMALL_WINDOW
    return (int(heights[0]), int(widths[0]), int(stride)) if is_small else None


def _looked_up(stage: Stage, values: np.ndarray) -> str:
    """Return the C expression for entry y of some values. Evenly spaced ones need no table."""
    step = values[min(1, len(values) - 1)] - values[0]
    if np.array_equal(values, values[0] + step * np.arange(len(values))):
        return f"{values[0]} + {step} * y"
    return f"{stage.array('rows', values.astype(stage.size_type))}[y]"


def _pool(stage: Stage, preprocessing: Any) -> None:
    settings, source = stage.job.node.settings, stage.job.inputs[0]
    (pixel, channel), kind = stage.steps_of(source), settings["kind"]
    stage.rows_read = lambda y: range(*settings["rows"][y])
    stage.kernels.append("pool")
    values, combine = math.prod(stage.job.shape), {"compare" if kind == "max" else "add": 1}
    terms = np.diff(settings["rows"]).sum() * np.diff(settings["columns"]).sum() * source.shape[2]
    if window := _small_window(stage):
        height, width, stride = window
        top = _looked_up(stage, np.array(settings["rows"])[:, 0])
        for at in range(height):
            row = f"bs_row({stage.rows(source)}, {top} + {at})"
            stage.locals.append(f"const bs_value *own{at} = (const bs_value *){row};")
        start = f"c * {channel} + x * {stride * pixel}"
        parts = [f"own{y}[{start} + {x * pixel}]" for y in range(height) for x in range(width)]
        whole = reduce(("bs_larger({}, {})" if kind == "max" else "{} + {}").format, parts)
        whole, area = "(bs_sum)" + whole, len(parts)
        stage.value = f"bs_mean({whole}, {area})" if kind == "mean" else whole
        if kind == "mean" and stage.is_integer and area.bit_count() == 1:
            stage.value = f"({whole} + {area // 2}) >> {area.bit_length() - 1}"
        stage.spend(terms - values, plain=1.3, **combine)
        stage.spend(
            values, multiply=kind == "mean", quotient=stage.is_integer and "bs_mean" in stage.value
        )
        return
    rows, columns = (
        stage.array(key, np.array(settings[key], stage.size_type)) for key in ("rows", "columns")
    )
    given = f"BS_{kind.upper()}, {stage.rows(source)}, {source.shape[2]}, {pixel}, {channel}"
    place = f"{rows} + 2 * y, {columns} + 2 * (x + p), sums + p, {stage.tiled_sums(1)}"
    stage.call = stage.each(1, f"bs_pool({given}, {place});")
    stage.spend(terms, plain=3, **combine)
    stage.spend(np.diff(settings["rows"]).sum() * values / stage.job.shape[0], plain=9)
    stage.spend(values, plain=10, divide=kind == "mean")


def _softmax(stage: Stage, preprocessing: Any) -> None:
    channels, is_log = stage.sums("softmax"), int(stage.job.node.settings["log"])
    row = f"(const float *)bs_row({stage.rows(stage.job.inputs[0])}, y)"
    pixel, channel = stage.steps_of(stage.job.inputs[0])
    stage.call = f"bs_softmax({row} + x * {pixel}, {channels}, {channel}, {is_log}, sums);"
    stage.spend(math.prod(stage.job.shape), plain=14, compare=1, add=2, function=1, divide=1)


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
    pixel, channel = stage.steps_of(job.inputs[0])
    widens = 0 <= own.min() <= own.max() < given < len(own)
    if widens and np.array_equal(job.positions, starts + own):  # It repeats each pixel's channels.
        row = f"(const bs_value *)bs_row({stage.rows(job.inputs[0])}, y)"
        stage.locals += [f"const bs_value *own = {row};", "int32_t taken = -1;"]
        taken = f"taken + 1 == {given} ? 0 : taken + 1"
        if not np.array_equal(own, np.arange(len(own)) % given):
            taken = f"{stage.array('channels', own.astype(np.min_scalar_type(given)))}[c]"
        stage.each_channel.append(f"taken = {taken};")
        stage.value = f"own[x * {pixel} + taken * {channel}]"
        return
    channels = stage.sums("gather")
    places, row_size = job.positions.reshape(job.shape[0], -1), math.prod(job.inputs[0].shape[1:])
    stage.rows_read = lambda y: np.unique(places[y][places[y] >= 0] // row_size).tolist()
    laid = (
        places - places % row_size + places % row_size // given * pixel + places % given * channel
    )
    digits = _as_digits(np.where(places < 0, -1, laid).ravel())
    bases = stage.array("bases", np.array(list(map(len, digits)), np.int32))
    tables = stage.array("places", np.concatenate(digits).astype(np.int32))
    source = f"{stage.rows(job.inputs[0])}, {row_size}, {bases}, {len(digits)}, {tables}"
    stage.call = f"bs_gather({source}, {stage.flat_index}, {channels}, sums);"
    stage.spend(math.prod(stage.job.shape), plain=20 + 9 * len(digits), quotient=len(digits) + 1)


SOURCES: dict[str, Callable[[Stage, Any], None]] = {
    "conv": convolutions.real,
    "binary": convolutions.binary,
    "levels": convolutions.levels,
    "pixels": convolutions.pixels,
    "pool": _pool,
    "softmax": _softmax,
    "constant": _constant,
    "gather": _gather,
    "preprocess": lambda stage, preprocessing: preprocessing.write_c(stage),
    "frame": lambda stage, preprocessing: preprocessing.write_c_frame(stage),
}
