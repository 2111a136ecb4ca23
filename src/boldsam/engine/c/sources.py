"""The sources of stages: for each operation, a function that adds its C code to a `Stage`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from boldsam.engine.c import convolutions, text
from boldsam.engine.c.stage import Stage
from boldsam.engine.plan.stages import Constant
from boldsam.inputs.images.standardization import Scaling, Standardization, WindowScaling
from boldsam.inputs.sound.log_mel import FLOOR, LEAST_PEAK, LogMel
from boldsam.inputs.tables.encoding import EQUAL, Encoding


def _sums(stage: Stage, kernel: str) -> int:
    """Include a kernel, reserve `sums` for one pixel's channels, and return their number."""
    stage.kernels.append(kernel)
    stage.room("sums", "float", 4 * stage.job.shape[2])
    return stage.job.shape[2]


def _pool(stage: Stage, preprocessing: Any) -> None:
    settings, channels = stage.job.node.settings, _sums(stage, "pool")
    rows, columns = (stage.array(k, np.array(settings[k], np.int32)) for k in ("rows", "columns"))
    stage.rows_read = lambda y: range(*settings["rows"][y])
    source = f"BS_{settings['kind'].upper()}, {stage.rows(stage.job.inputs[0])}, {channels}"
    stage.call = f"bs_pool({source}, {rows} + 2 * y, {columns} + 2 * x, sums);"


def _softmax(stage: Stage, preprocessing: Any) -> None:
    channels, is_log = _sums(stage, "softmax"), int(stage.job.node.settings["log"])
    row = f"(const float *)bs_row({stage.rows(stage.job.inputs[0])}, y)"
    stage.call = f"bs_softmax({row} + x * {channels}, {channels}, {is_log}, sums);"


def _flat_index(stage: Stage) -> str:
    """Return the C expression for the index of pixel (y, x)'s first channel."""
    _, width, channels = stage.job.shape
    return f"(y * {width} + x) * {channels}"


def _constant(stage: Stage, preprocessing: Any) -> None:
    node = stage.job.node
    values = stage.reals("values", Constant(node.tensors["value"], node.protected.get("value")))
    stage.value = f"{values}[{_flat_index(stage)} + c]"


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
    job, channels = stage.job, _sums(stage, "gather")
    assert job.positions is not None
    places, row_size = job.positions.reshape(job.shape[0], -1), math.prod(job.inputs[0].shape[1:])
    stage.rows_read = lambda y: np.unique(places[y][places[y] >= 0] // row_size).tolist()
    digits = _as_digits(places.ravel())
    bases = stage.array("bases", np.array(list(map(len, digits)), np.int32))
    tables = stage.array("places", np.concatenate(digits).astype(np.int32))
    source = f"{stage.rows(job.inputs[0])}, {row_size}, {bases}, {len(digits)}, {tables}"
    stage.call = f"bs_gather({source}, {_flat_index(stage)}, {channels}, sums);"


def _pixels(stage: Stage, own: Standardization) -> None:
    """Make the stage standardise raw pixels."""
    mean, std = (np.float32(255) * np.array(v, np.float32) for v in (own.mean, own.std))
    centred = f"(float)input[{_flat_index(stage)} + c] - {stage.array('means', mean)}[c]"
    stage.value = f"({centred}) / {stage.array('deviations', std)}[c]"


def _scales(stage: Stage, table: np.ndarray) -> str:
    """Store a `scale_table` for `bs_scaled`. A mean may be huge, so it has two parts."""
    rests = table[:, 0] - table[:, 0].astype("f")
    return stage.array("scales", np.insert(table, 1, rests, axis=1).astype("f"))


def _scaling(stage: Stage, own: Scaling | WindowScaling) -> None:
    """Make the stage standardise raw floats."""
    index, each = f"{_flat_index(stage)} + c", math.prod(stage.job.shape) // len(own.mean)
    channel = f"({index}) / {each}" if isinstance(own, Scaling) else "c"
    stage.value = f"bs_scaled(input[{index}], {_scales(stage, own.table)} + 7 * ({channel}))"


def _encoding(stage: Stage, own: Encoding) -> None:
    """Make the stage turn a table's row into features."""
    count, features = _sums(stage, "encode"), own.features
    tests = np.array([4 * feature.column + feature.test for feature in features])
    kind = np.min_scalar_type(tests.max())
    stage.kernels.insert(0, f"typedef {kind}_t bs_test;")
    values = [own.floats[at][int(v)] if test == EQUAL else v for at, test, v in features]
    fills = own.as_floats(own.fills[None])
    arrays = fills, tests.astype(kind), np.array(values, "f")
    names = ", ".join(stage.array("encoding", array) for array in arrays)
    stage.call = f"bs_encode(input, {names}, {_scales(stage, own.table)}, {count}, sums);"


def _log_mel(stage: Stage, own: LogMel) -> None:
    """Make the stage turn samples of sound into a log-mel spectrogram."""
    _, frames, bands = own.shape
    half, used = own.frame // 2, [np.flatnonzero(band) for band in own.filters]
    angles, bits = -2 * np.pi * np.arange(half) / own.frame, half.bit_length() - 1
    arrays = (
        own.taper[: half + 1],
        np.stack([np.cos(angles), np.sin(angles)], axis=1).astype("f"),
        np.array([int(f"{k:0{bits}b}"[::-1], 2) for k in range(half)], np.uint8),
        np.array([(at.min(initial=half), len(at)) for at in used], np.int32),
        own.filters[own.filters > 0],
    )
    fields = [*map(str, (own.frame, own.step, frames, bands))]
    fields += map(text.number, (LEAST_PEAK, FLOOR, *own.mean, *own.std))
    fields += [stage.array("sound", array) for array in arrays]
    stage.constants.append(f"static const bs_front_end front_end = {text.braced(fields)};")
    stage.kernels.append("log_mel")
    stage.room("levels", "float", 4 * frames * bands)
    stage.room("frame", "float", 4 * own.frame)
    stage.first_row.append("bs_log_mel(&front_end, input, levels, frame);")
    stage.value = f"levels[x * {bands} + c]"


def _preprocess(stage: Stage, own: Any) -> None:
    sources: dict[type, Callable[[Stage, Any], None]] = {Encoding: _encoding, LogMel: _log_mel}
    sources |= {Scaling: _scaling, WindowScaling: _scaling}
    sources.get(type(own), _pixels)(stage, own)


SOURCES: dict[str, Callable[[Stage, Any], None]] = {
    "conv": convolutions.real,
    "binary": convolutions.binary,
    "pixels": convolutions.pixels,
    "pool": _pool,
    "softmax": _softmax,
    "constant": _constant,
    "gather": _gather,
    "preprocess": _preprocess,
}
