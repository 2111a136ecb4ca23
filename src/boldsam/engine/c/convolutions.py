"""Writes each kind of convolution as a call of a C kernel, with weights in that kernel's layout."""

import math
from typing import Any

import numpy as np

from boldsam.engine.c.stage import Stage
from boldsam.engine.format.graph import as_floats
from boldsam.engine.format.storage import form_of
from boldsam.engine.plan.stages import WORD, Constant, is_depthwise, pixel_terms

_TILE, _FILTERS, _QUAD = 4, 4, 4
_LIST = 240 + WORD + 1  # The entries of the list that `bs_binary` needs.
_LONGEST_LEVEL_LIST = 190 + WORD


def _geometry(stage: Stage) -> str:
    """Note the rows that a convolution reads, and return the address of a `bs_conv` for it."""
    job, settings = stage.job, stage.job.node.settings
    filters, rows, columns, _ = job.node.tensors["weight"].shape
    (stride, _), (dilation, _), top = (
        settings["stride"],
        settings["dilation"],
        settings["padding"][0],
    )
    height = job.inputs[0].shape[0]
    stage.rows_read = lambda y: [
        row for tap in range(rows) if 0 <= (row := y * stride - top + tap * dilation) < height
    ]
    sizes = *job.inputs[0].shape, filters, settings["groups"], rows, columns
    fields = *sizes, *settings["stride"], *settings["dilation"], *settings["padding"][:2]
    name = f"conv{stage.index}"
    stage.constants.append(f"static const bs_conv {name} = {{{', '.join(map(str, fields))}}};")
    stage.flash += 4 * len(fields)
    return f"&{name}"


def _filled(values: np.ndarray, axis: int, unit: int) -> np.ndarray:
    """Pad one axis with zeros to a multiple of `unit`."""
    widths = [(0, -size % unit if at == axis else 0) for at, size in enumerate(values.shape)]
    return np.pad(values, widths)


def _in_blocks(weight: np.ndarray, groups: int, filters: int) -> np.ndarray:
    """Arrange weights as [groups, blocks, depth, filters], with so many filters in a block."""
    grouped = _filled(weight.reshape(groups, len(weight) // groups, -1), 1, filters)
    return grouped.reshape(groups, -1, filters, grouped.shape[2]).swapaxes(2, 3)


def _packed(bits: np.ndarray, dtype: str = "u1") -> np.ndarray:
    """Pack booleans into unsigned words, low bit first."""
    return np.packbits(bits, bitorder="little").view(f"<{dtype}")


def _weights(stage: Stage, values: np.ndarray) -> tuple[str, str]:
    """Store weights in their narrowest form, and return the C names of the array and the form."""
    if values.dtype == bool:
        return stage.array("weights", _packed(values)), "BS_BITS"
    constant = Constant(values, stage.job.node.protected.get("weight"))
    if form_of(values) == "int8" and (constant.protected or 0) <= 8:
        return stage.reals("weights", constant, np.int8), "BS_INT8"
    return stage.reals("weights", constant), "BS_FLOATS"


def _shared(stage: Stage, kernel: str, constants: str, parameters: dict[str, str]) -> str:
    """Define a copy of an inline kernel for these constant arguments, and return its name.

    Stages with the same constants share the copy, which saves flash.
    """
    name = "_".join([f"bs_{kernel}", *constants.lower().replace("bs_", "").split(", ")])
    declared = ", ".join(f"{kind}{own}" for own, kind in parameters.items())
    stage.kernels.append(
        f"BS_KERNEL void {name}(const bs_conv *conv, const void *weights, {declared}) {{\n"
        f"    bs_{kernel}(conv, weights, {constants}, {', '.join(parameters)});\n}}"
    )
    return name


_PIXEL = {"in": "bs_rows ", "y": "int32_t ", "x": "int32_t ", "sums": "float *"}


def real(stage: Stage, preprocessing: Any) -> None:
    """Make the stage compute a convolution of floats."""
    job, weight = stage.job, stage.job.node.tensors["weight"]
    conv, rows, filters = _geometry(stage), stage.rows(job.inputs[0]), len(weight)
    if is_depthwise(job):
        weights, form = _weights(stage, weight.reshape(filters, -1).T)
        stage.kernels.append("depthwise")
        kernel = _shared(stage, "depthwise", form, _PIXEL | {"taps": "int32_t *"})
        spare = stage.room("taps", "int32_t", 8 * weight[0].size)
    else:
        stage.tile = 1 if job.shape[1] == 1 else _TILE if -job.shape[1] % 8 >= _TILE else 8
        blocks = _in_blocks(weight, job.node.settings["groups"], min(_FILTERS, 16 // stage.tile))
        weights, form = _weights(stage, blocks)
        stage.kernels.append("real")
        kernel = _shared(stage, "real", f"{form}, {stage.tile}", _PIXEL | {"patches": "float *"})
        spare = stage.room("patches", "float", 4 * stage.tile * weight[0].size)
    stage.room("sums", "float", 4 * stage.tile * (filters + _FILTERS - 1))
    stage.call = f"{kernel}({conv}, {weights}, {rows}, y, x, sums, {spare});"
    stage.value = f"sums[p * {filters + _FILTERS - 1} + c]"


def binary(stage: Stage, preprocessing: Any) -> None:
    """Make the stage compute a convolution of signs, or of two planes of them, with ±1 weights."""
    job, weight, half = stage.job, stage.job.node.tensors["weight"], WORD // 2
    conv, filters, groups = _geometry(stage), len(weight), job.node.settings["groups"]
    blocks, whole = _in_blocks(weight, groups, WORD), (filters // groups + half - 1) // WORD
    words = stage.array("weights", _packed(blocks[:, :whole], "u4"))
    halves = stage.array("weights", _packed(blocks[:, whole:, :, :half], "u2"))
    weights = f"filters{stage.index}"
    stage.constants.append(f"static const bs_signs {weights} = {{{words}, {halves}}};")
    stage.kernels.append("binary")
    stage.room(
        "totals",
        "bs_total",
        stage.index_bytes * (math.prod(weight.shape[1:3]) + 1) * filters,
        "kept",
    )
    stage.room("sums", "int32_t", 4 * (filters + WORD))
    room, is_signs = min(weight[0].size, _LONGEST_LEVEL_LIST) + 1, len(job.inputs) == 1
    stage.room("list", "bs_index", stage.index_bytes * (_LIST if is_signs else 3 * room))
    stage.first_row.append(f"bs_binary_totals({conv}, {weights}, totals, sums, list);")
    rows = ", ".join(map(stage.rows, job.inputs))
    arguments = f"{conv}, {weights}, totals, {rows}, y, x, sums, list"
    stage.kernels += [] if is_signs else ["two_bits"]
    stage.call = f"bs_binary({arguments});" if is_signs else f"bs_two_bits({arguments}, {room});"
    stage.value = "(float)sums[c]"


def pixels(stage: Stage, preprocessing: Any) -> None:
    """Make the stage compute a first convolution on raw pixels, with their standardisation."""
    job, weight = stage.job, stage.job.node.tensors["weight"]
    conv, filters, (scales, shifts) = _geometry(stage), len(weight), pixel_terms(preprocessing)
    taps = _filled(weight.reshape(filters, -1, weight.shape[3]).swapaxes(1, 2), 2, _QUAD)
    is_bits = weight.dtype == bool
    quads = _packed(taps) if is_bits else np.ascontiguousarray(taps, np.int8).view("<u4")
    shares = (as_floats(weight) @ shifts).reshape(filters, -1).T
    terms = scales, shares.sum(axis=0), shares[: len(shares) * any(job.node.settings["padding"])]
    levels = ", ".join(stage.array("levels", own.astype("f")) for own in terms)
    stage.constants.append(f"static const bs_levels levels{stage.index} = {{{levels}}};")
    stage.kernels.append("pixels")
    stage.tile = _TILE if job.shape[1] > 1 else 1
    stage.room("sums", "float", 4 * stage.tile * filters)
    stage.room("patches", "bs_taps", 2 * stage.tile * taps[0].size)
    kind = f"{stage.array('weights', quads)}, {'BS_BITS' if is_bits else 'BS_INT8'}, {stage.tile}"
    stage.call = f"bs_pixels({conv}, {kind}, levels{stage.index}, input, y, x, sums, patches);"
    stage.value = f"sums[p * {filters} + c]"
