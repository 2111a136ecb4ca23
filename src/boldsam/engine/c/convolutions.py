"""Writes each kind of convolution as a call of a C kernel, with weights in that kernel's layout."""

import math
from typing import Any

import numpy as np

from boldsam.engine.c import costs
from boldsam.engine.c.stage import Stage, in_flash
from boldsam.engine.format.graph import as_floats
from boldsam.engine.format.storage import form_of
from boldsam.engine.plan.stages import WORD, Constant, is_depthwise, pixel_terms

_TILE, _FILTERS, _QUAD = 4, 4, 4
_LIST = 240 + WORD + 1  # The entries of the list that `bs_binary` needs.
_SPARE_COUNTS = 24  # What `bs_binary` counts beyond the last filter.
_TABLES, _BYTE_TABLES = 2560, 4096  # The bytes that the methods of `bs_levels` need.
_FOR_BYTES = 96  # From so many filters on, tables of whole bytes are quicker.
_METHOD, _JUMPS = 16, 40  # The flash of a `bs_method`, and of the switch in `bs_look_up`.
_SIGNS = 64  # The flash of the table in `bs_quad`.
_OCTET = 8
_NOUGHT = 1 << 15  # As BS_NOUGHT.


def _note_rows(stage: Stage) -> None:
    """Tell the stage which rows of its input a convolution reads."""
    settings, rows = stage.job.node.settings, stage.job.node.tensors["weight"].shape[1]
    stride, dilation, top = (settings[key][0] for key in ("stride", "dilation", "padding"))
    height = stage.job.inputs[0].shape[0]
    stage.rows_read = lambda y: [
        row for tap in range(rows) if 0 <= (row := y * stride - top + tap * dilation) < height
    ]


def _geometry(stage: Stage) -> str:
    """Note the rows that a convolution reads, and return the address of a `bs_conv` for it."""
    job, settings = stage.job, stage.job.node.settings
    filters, rows, columns, _ = job.node.tensors["weight"].shape
    _note_rows(stage)
    sizes = *job.inputs[0].shape, filters, settings["groups"], rows, columns
    fields = *sizes, *settings["stride"], *settings["dilation"], *settings["padding"][:2]
    fields += stage.steps_of(job.inputs[0])
    name = "conv_" + "_".join(map(str, fields))  # Layers of one shape share it.
    stage.kernels.append(f"static const bs_conv {name} = {{{', '.join(map(str, fields))}}};")
    stage.common[name] = in_flash(stage.size_type.itemsize * len(fields))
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


def _nibbles(values: np.ndarray) -> np.ndarray:
    """Pack whole numbers from −8 to 7 into bytes, the first in the low half."""
    halves = _filled(values.ravel(), 0, 2).astype(np.int8).view(np.uint8) & 15
    return halves[::2] | halves[1::2] << 4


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

    They follow its weights. Stages with the same constants share the copy, which saves flash.
    """
    name = "_".join([f"bs_{kernel}", *constants.lower().replace("bs_", "").split(", ")])
    declared = ", ".join(f"{kind}{own}" for own, kind in parameters.items())
    given = ", ".join(parameters).replace("weights", f"weights, {constants}")
    stage.kernels.append(f"BS_KERNEL void {name}({declared}) {{\n    bs_{kernel}({given});\n}}")
    return name


_LAYER = {"conv": "const bs_conv *", "weights": "const void *", "in": "bs_rows "}
_ROW = _LAYER | {"y": "int32_t "}
_SUMS = {"sums": "bs_sum *", "pitch": "int32_t "}


def real(stage: Stage, preprocessing: Any) -> None:
    """Make the stage compute a convolution of floats, or of 16-bit numbers."""
    job, weight = stage.job, stage.job.node.tensors["weight"]
    if is_depthwise(job):
        return (_nine_taps if _has_nine_taps(stage) else _depthwise)(stage)
    if stage.is_integer:
        return _products(stage, stage.rows(job.inputs[0]))
    conv, rows, groups = _geometry(stage), stage.rows(job.inputs[0]), job.node.settings["groups"]
    pixels = _pixels_at_once(job.shape[1])
    block = min(_FILTERS, 16 // pixels)
    weights, form = _weights(stage, _in_blocks(weight, groups, block))
    stage.kernels.append("real")
    parameters = _ROW | {"x": "int32_t "} | _SUMS | {"patches": "float *"}
    kernel = _shared(stage, "real", f"{form}, {pixels}", parameters)
    stage.room("patches", "float", 4 * pixels * weight[0].size)
    pitch = stage.tiled_sums(pixels, -(len(weight) // groups) % block)
    call = f"{kernel}({conv}, {weights}, {rows}, y, x + p, sums + p, {pitch}, patches);"
    stage.call = stage.each(pixels, call)
    costs.real(stage, form, pixels, block)


def _use_quads(stage: Stage, kernel: str, form: str) -> None:
    stage.kernels += ["quads", kernel]
    stage.common |= {"signs": _SIGNS} if form == "BS_BITS" else {}


def _products(stage: Stage, rows: str, terms: str = "0") -> None:
    """Make the stage convolve whole numbers. With `terms`, those standardise raw pixels first."""
    weight = stage.job.node.tensors["weight"]
    conv, pixels = _geometry(stage), _TILE if stage.job.shape[1] > 1 else 1
    filled = _filled(weight.reshape(len(weight), -1), 1, _QUAD)
    if weight.dtype == bool:
        weights, form = stage.array("weights", _packed(filled)), "BS_BITS"
    else:
        spare = filled.shape[1] - weight[0].size
        own = np.pad(weight.ravel(), (0, spare)).astype(np.int8)
        weights, form = stage.array("weights", own), "BS_INT8"
    _use_quads(stage, "products", form)
    parameters = _LAYER | {"terms": "const int32_t *", "y": "int32_t ", "x": "int32_t "}
    parameters |= _SUMS | {"patches": "bs_taps *"}
    kernel = _shared(stage, "products", f"{form}, {pixels}, {int(terms != '0')}", parameters)
    stage.room("patches", "bs_taps", 2 * pixels * filled.shape[1])
    place = f"y, x + p, sums + p, {stage.tiled_sums(pixels)}"
    stage.call = stage.each(
        pixels, f"{kernel}({conv}, {weights}, {rows}, {terms}, {place}, patches);"
    )
    costs.products(stage, form, pixels)


def _pixels_at_once(width: int) -> int:
    """Return how many pixels of a row `bs_real` and `bs_levels` take at once."""
    return 1 if width == 1 else _TILE if -width % 8 >= _TILE else 8


def _has_nine_taps(stage: Stage) -> bool:
    """Say whether a depthwise convolution is one for `bs_nine_taps`."""
    node = stage.job.node
    sizes = [n for key in ("stride", "dilation", "padding") for n in node.settings[key]]
    is_plain = set(sizes) == {1} and node.tensors["weight"].shape[1:3] == (3, 3)
    return is_plain and stage.base(stage.job.inputs[0]) == "arena"


def _are_nibbles(stage: Stage, taps: np.ndarray) -> bool:
    return form_of(taps) == "int8" and abs(taps).max() < 8 and not stage.job.node.protected


def _nine_taps(stage: Stage) -> None:
    job, taps = stage.job, stage.job.node.tensors["weight"].reshape(-1, 9)
    _note_rows(stage)
    if _are_nibbles(stage, taps):
        both = _filled(np.concatenate([_nibbles(taps[:, :8]), _nibbles(taps[:, 8])]), 0, 4)
        weights, form = stage.array("weights", both.view("<u4")), "BS_NIBBLES"
    else:
        weights, form = _weights(stage, taps)
    name, constants = "nine_taps", form
    if stage.is_integer and not job.shape[1] % _TILE:
        name, constants = "nine_fours", f"{form}, {int(job.shape[1] > _TILE)}"
        stage.kernels.append("quads")
    stage.kernels.append(name)
    sizes, place = ("height", "width", "channels"), ("y", "first", "end")
    parameters = {"weights": "const void *"} | dict.fromkeys(sizes, "int32_t ") | {"in": "bs_rows "}
    parameters |= dict.fromkeys(place, "int32_t ") | {"sums": "bs_sum *"}
    given = f"{weights}, {', '.join(map(str, job.shape))}, {stage.rows(job.inputs[0])}, y"
    stage.call = (
        f"{_shared(stage, name, constants, parameters)}({given}, {stage.row_sums()}, sums);"
    )
    (costs.nine_taps if name == "nine_taps" else costs.nine_fours)(stage, form)


def _depthwise(stage: Stage) -> None:
    job, weight = stage.job, stage.job.node.tensors["weight"]
    conv, rows, taps = _geometry(stage), stage.rows(job.inputs[0]), weight.reshape(len(weight), -1)
    if _are_nibbles(stage, taps):
        weights, form = stage.array("weights", _nibbles(taps)), "BS_NIBBLES"
    else:
        weights, form = _weights(stage, taps)
    stage.kernels.append("depthwise")
    parameters = _ROW | {"x": "int32_t ", "count": "int32_t "} | _SUMS
    kernel, pitch = _shared(stage, "depthwise", form, parameters), stage.tiled_sums(1)
    stage.call = f"{kernel}({conv}, {weights}, {rows}, y, x, count, sums, {pitch});"
    costs.depthwise(stage, form)


def binary(stage: Stage, preprocessing: Any) -> None:
    """Make the stage compute a convolution of signs with ±1 weights."""
    job, weight, half = stage.job, stage.job.node.tensors["weight"], WORD // 2
    conv, filters, groups = _geometry(stage), len(weight), job.node.settings["groups"]
    blocks, whole = _in_blocks(weight, groups, WORD), (filters // groups + half - 1) // WORD
    words = stage.array("weights", _packed(blocks[:, :whole], "u4"))
    halves = stage.array("weights", _packed(blocks[:, whole:, :, :half], "u2"))
    stage.kernels.append("binary")
    corners = math.prod(weight.shape[1:3]) + 1
    stage.room("totals", "bs_total", stage.index_bytes * corners * filters, "kept")
    stage.room("rarer", "int32_t", 4, "kept")
    stage.room("counts", "int32_t", 4 * (filters + _SPARE_COUNTS))
    stage.room("list", "bs_index", stage.index_bytes * _LIST)
    layer, pitch = f"{conv}, bs_signs_at({words}, {halves}), totals", stage.tiled_sums(1)
    stage.first_row += [f"bs_binary_totals({layer}, counts, list);", "*rarer = 1;"]
    place = f"{stage.rows(job.inputs[0])}, y, x + p, sums + p, {pitch}"
    stage.call = stage.each(1, f"bs_binary({layer}, {place}, counts, list, rarer);")
    costs.binary(stage)


def levels(stage: Stage, preprocessing: Any) -> None:
    """Make the stage compute a convolution of two-bit levels with ±1 weights."""
    job, weight = stage.job, stage.job.node.tensors["weight"]
    conv, stage.tile = _geometry(stage), _pixels_at_once(job.shape[1])
    weights = stage.array("weights", np.packbits(_filled(~weight, 3, _OCTET)))
    stage.kernels.append("levels")
    name, size = f"method{stage.tile}", _TABLES
    fields = f"bs_tables, bs_look_up{stage.tile}, {stage.tile}, BS_OCTETS, 4"
    in_bytes = stage.tile == _TILE and len(weight) >= _FOR_BYTES * job.node.settings["groups"]
    if in_bytes:
        stage.kernels.append("byte_tables")
        name, size = "method_of_bytes", _BYTE_TABLES
        fields = "bs_byte_tables, bs_look_up_bytes, 4, BS_BYTES, 256"
    stage.kernels.append(f"static const bs_method {name} = {{{fields}}};")
    stage.common[name] = _METHOD + _JUMPS * (not in_bytes)
    stage.room("sums", f"bs_sums{stage.tile}", 2 * stage.tile * len(weight))
    stage.room("tables", "uint32_t", size)
    place = f"{stage.rows(job.inputs[0])}, y, x, &{name}"
    stage.call = f"bs_levels({conv}, {weights}, {place}, sums, tables);"
    stage.value = "(float)((int32_t)sums[c].pixels[p] - BS_NOUGHT)"
    if stage.is_integer:
        stage.value, stage.excess = "sums[c].pixels[p]", _NOUGHT
    costs.levels(stage, in_bytes)


def pixels(stage: Stage, preprocessing: Any) -> None:
    """Make the stage compute a first convolution on raw pixels, with their standardisation."""
    if stage.is_integer:
        terms = stage.array("terms", np.stack(preprocessing.whole_terms(), axis=1))
        return _products(stage, "bs_rows_at(input, 0)", terms)
    job, weight = stage.job, stage.job.node.tensors["weight"]
    conv, pixels = _geometry(stage), _TILE if job.shape[1] > 1 else 1
    taps = weight.reshape(len(weight), -1, weight.shape[3]).swapaxes(1, 2)
    filled, form = _filled(taps, 2, _QUAD), "BS_BITS" if weight.dtype == bool else "BS_INT8"
    weights = stage.array("weights", _packed(filled) if form == "BS_BITS" else taps.astype(np.int8))
    standard = _standard(stage, preprocessing, pixels)
    stage.room("patches", "bs_taps", 2 * pixels * filled[0].size)
    name, pitch = f"pixels{stage.index}", stage.tiled_sums(pixels)
    _use_quads(stage, "pixels", form)
    stage.constants.append(
        f"BS_KERNEL void {name}(const uint8_t *image, int32_t y, int32_t x, float *sums, "
        f"bs_taps *patches) {{\n    bs_pixels({conv}, {weights}, {form}, {pixels}, {standard}, "
        f"image, y, x, sums, {pitch}, patches);\n}}"
    )
    stage.call = stage.each(pixels, f"{name}(input, y, x + p, sums + p, patches);")
    costs.pixels(stage, form, pixels)


def _standard(stage: Stage, preprocessing: Any, pixels: int) -> str:
    """Store what standardises the sums of raw pixels, and return its `bs_standard`'s address."""
    job, (scales, shifts) = stage.job, pixel_terms(preprocessing)
    weight, settings = job.node.tensors["weight"], job.node.settings

    def inside(axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each pattern of taps that are no padding, and which one each output has."""
        starts = np.arange(job.shape[axis]) * settings["stride"][axis] - settings["padding"][axis]
        places = starts[:, None] + np.arange(weight.shape[1 + axis])
        is_inside = (places >= 0) & (places < job.inputs[0].shape[axis])
        return np.unique(is_inside, axis=0, return_inverse=True)

    (rows, row_cases), (columns, column_cases) = inside(0), inside(1)
    offsets = -rows.astype(float) @ (as_floats(weight) @ shifts) @ columns.T
    cases = row_cases.ravel() * len(columns), _filled(column_cases.ravel(), 0, pixels)
    fields = [stage.array("standard", own.astype("f")) for own in (scales, offsets)]
    fields += [stage.array("cases", own.astype(np.uint16)) for own in cases]
    return stage.record("bs_standard", f"standard{stage.index}", [*fields, str(offsets[0].size)])
