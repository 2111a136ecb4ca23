"""Lays out the buffers and weights of each stage in the order that its kernel reads them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from boldsam.engine.format.graph import Node, Shape, as_floats
from boldsam.engine.llvm.binary import LONGEST_BYTE_RUN, BinaryConvolution, LevelConvolution
from boldsam.engine.llvm.lookups import LONGEST_LOOKUP_RUN
from boldsam.engine.llvm.pixels import LONGEST_NARROW_RUN, QUAD, PixelConvolution, Planes
from boldsam.engine.llvm.products import Convolution, RealConvolution
from boldsam.engine.llvm.rows import Gather
from boldsam.engine.llvm.shorts import PairConvolution, PairDepthwise
from boldsam.engine.llvm.stage import Source
from boldsam.engine.llvm.targets import Target
from boldsam.engine.llvm.tiles import ROW_BYTES
from boldsam.engine.plan.stages import WORD

_MOST_UNROLLED_TAPS = 64


@dataclass(eq=False)
class Memory:
    """A buffer that stages write and read while a model runs. Each running call has its own.

    Padding and spare bits are never written and must stay 0, so two buffers may share a slot only
    if they have the same `layout`.
    """

    example_bytes: int
    layout: object = None  # None if it has no padding or spare bits that must stay 0.
    read_together: int = 1  # A stage reads this many examples at once, even if fewer are there.


Operand = Memory | np.ndarray
Sourced = tuple[Source, list[Operand]]


@dataclass(frozen=True)
class Image:
    """The layout of one value in memory: its shape, its padding, and the form of its numbers.

    Sizes are counted in units. In the forms `floats`, `shorts`, `ints` and `raw`, a unit is one
    number. Three forms hold signs: 32 in a unit of `words`, 4 in one of `nibbles`, and 1 in one of
    `bytes`. Two hold levels: 4 in a unit of `quads`, and 1 in one of `level bytes`.
    """

    shape: Shape
    padding: tuple[int, ...]
    form: str

    @property
    def pixel_units(self) -> int:
        """The number of units that the channels of one pixel take."""
        channels = self.shape[2]
        words = -(-channels // WORD)
        packed = {"words": words, "nibbles": 8 * words, "quads": -(-channels // 4)}
        if self.form.endswith("bytes"):
            return channels + -channels % ROW_BYTES
        return packed.get(self.form, channels)

    @property
    def _unit_bytes(self) -> int:
        return {"floats": 4, "ints": 4, "words": 4, "quads": 4, "shorts": 2}.get(self.form, 1)

    @property
    def padded(self) -> Shape:
        """The height and width with the padding, and the units of one pixel."""
        top, left, bottom, right = self.padding
        return self.shape[0] + top + bottom, self.shape[1] + left + right, self.pixel_units

    @property
    def example_bytes(self) -> int:
        return math.prod(self.padded) * self._unit_bytes

    def pixel_starts(self) -> np.ndarray:
        """Return the offset in bytes of each pixel within the padded image."""
        grid = [np.arange(self.shape[axis]) + self.padding[axis] for axis in (0, 1)]
        return _places(grid, self.padded) * self._unit_bytes


def _places(grid: list[np.ndarray], shape: Shape) -> np.ndarray:
    """Return the offset of each pixel of a grid of rows and columns, in an image of this shape."""
    rows, columns = grid
    return ((rows[:, None] * shape[1] + columns) * shape[2]).ravel().astype(np.int32)


def gather(target: Target, x: Operand, example_size: int, positions: np.ndarray) -> Sourced:
    """Return the kernel and operands that copy the elements at `positions` from each example.

    `positions` is [height, width, channels], and −1 gives 0. Neighbouring positions are copied
    together, in the longest runs that they allow.
    """
    channels, run = positions.shape[2], 4 * target.floats
    while run > 1:
        if channels % run == 0:
            runs = positions.reshape(-1, run)
            if (runs == np.where(runs[:, :1] < 0, -1, runs[:, :1] + np.arange(run))).all():
                break
        run //= 2
    table = positions.ravel()[::run].astype(np.int32)
    pixels, has_zeros = positions.size // channels, bool((table < 0).any())
    source = Gather(target, pixels, channels, example_size, run, has_zeros)
    return source, [x, table, np.zeros(run, np.float32)]


def walk(
    node: Node, padded: Shape, out: Shape, group_units: int, longest: int, unit: int = 1
) -> tuple[np.ndarray, np.ndarray, int]:
    """Work out where a convolution reads its padded input, as runs of neighbouring units.

    Returns the offset of each output pixel's window, the offset of each run within a window, and
    the length of a run. That length is a multiple of `unit`, and at most `longest`.
    """
    size, settings = node.tensors["weight"].shape[1:3], node.settings
    starts = _places([np.arange(out[a]) * settings["stride"][a] for a in (0, 1)], padded)
    taps = _places([np.arange(size[a]) * settings["dilation"][a] for a in (0, 1)], padded)
    units = (taps[:, None] + np.arange(group_units, dtype=np.int32)).ravel()
    breaks = np.flatnonzero(np.diff(units) != 1) + 1
    stretch = int(np.gcd.reduce([*breaks, len(units)]))
    run = _longest_part(stretch, longest, unit)
    return starts, units[::run], run


def _patterned(source: Convolution, starts: np.ndarray) -> Convolution:
    """Give a kernel the `pattern` of its windows, if they have one."""
    if len(starts) % source.rows:
        return source
    patterns = starts.reshape(-1, source.rows) - starts[:: source.rows, None]
    is_even = (patterns == patterns[0]).all()
    return replace(source, pattern=tuple(patterns[0].tolist())) if is_even else source


def _longest_part(length: int, longest: int, unit: int = 1) -> int:
    """Return the largest divisor of `length` that is a multiple of `unit` and at most `longest`."""
    return max(n for n in range(unit, min(length, longest) + 1, unit) if length % n == 0)


def _in_blocks(filters: np.ndarray, groups: int, lanes: int) -> np.ndarray:
    """Rearrange weights into blocks of `lanes` filters, so that one load serves a whole block.

    [filters, depth] becomes [groups, blocks, depth, lanes], with zeros in the spare lanes.
    """
    grouped = filters.reshape(groups, len(filters) // groups, -1)
    filled = np.pad(grouped, [(0, 0), (0, -grouped.shape[1] % lanes), (0, 0)])
    return filled.reshape(groups, -1, lanes, filled.shape[2]).swapaxes(2, 3)


def real_convolution(
    target: Target, node: Node, x: Operand, image: Image, out: Shape, depthwise: bool
) -> Sourced:
    """Return the kernel and operands for a convolution of floats, or of 16-bit numbers."""
    weight, padded = as_floats(node.tensors["weight"]), image.padded
    if is_whole := image.form == "shorts":
        weight = weight.astype("<i2")
    in_pairs = is_whole and target.multiplies_pairs
    if in_pairs and depthwise and weight[0].size <= _MOST_UNROLLED_TAPS:
        return _depthwise_in_pairs(target, node, x, padded, out)
    groups = 1 if depthwise else node.settings["groups"]
    starts, offsets, run = walk(node, padded, out, weight.shape[3], weight.size)
    sizes = target, len(starts), out[2], groups, math.prod(padded), weight.shape[3], len(offsets)
    source: Convolution = RealConvolution(*sizes, run, depthwise)
    if in_pairs and not depthwise:
        weight = np.pad(weight.reshape(len(weight), -1, run), [(0, 0), (0, 0), (0, run % 2)])
        weight, source = (
            np.ascontiguousarray(weight).view("<i4"),
            PairConvolution(*sizes, -(-run // 2)),
        )
    return _patterned(source, starts), [
        x,
        starts,
        offsets,
        _in_blocks(weight, groups, source.lanes),
    ]


def _depthwise_in_pairs(
    target: Target, node: Node, x: Operand, padded: Shape, out: Shape
) -> Sourced:
    """Pair each tap with the one below it, and those of a last, odd row with their neighbours."""
    weight, width = as_floats(node.tensors["weight"]).astype("<i2"), target.floats
    starts, offsets, _ = walk(node, padded, out, 1, 1)
    taps = np.arange(len(offsets)).reshape(weight.shape[1:3])
    pairs = [*zip(taps[::2].ravel(), taps[1::2].ravel(), strict=False)]
    rest = taps.ravel()[2 * len(pairs) :]
    pairs += zip(rest[::2], rest[1::2], strict=False)
    filled = np.pad(weight.reshape(len(weight), -1), [(0, -len(weight) % (2 * width)), (0, 0)])
    filters = filled[:, np.array(pairs, int).reshape(-1, 2)]
    if len(rest) % 2:  # The last tap shares a pair with its neighbour, whose weight there is 0.
        pairs.append((rest[max(len(rest) - 2, 0)], rest[-1]))
        filters = np.concatenate([filters, filled[:, -1, None, None] * np.array([0, 1], "<i2")], 1)
    pattern = tuple(starts[: _longest_part(out[1], 4 if len(pairs) <= 5 else 1)].tolist())
    sizes = (
        math.prod(padded),
        1,
        len(pairs),
        1,
        tuple(map(tuple, offsets[np.array(pairs)].tolist())),
    )
    halves = filters.reshape(-1, width // 4, 2, 4, len(pairs), 2).transpose(0, 4, 2, 1, 3, 5)
    source = PairDepthwise(target, len(starts), out[2], 1, *sizes, pattern=pattern)
    return source, [x, starts, halves]


def as_sums(values: np.ndarray) -> np.ndarray:
    """Return real values as float32, and whole ones as int32."""
    return values.astype(np.float32 if values.dtype.kind == "f" else np.int32)


def planes(target: Target, node: Node, image: Shape) -> tuple[Planes, Memory]:
    """Return the kernel that splits raw pixels into padded planes, and the memory that it fills."""
    top, left, bottom, right = node.settings["padding"]
    line = left + image[1] + right
    plane = (top + image[0] + bottom) * line
    # The last step may read past the last pixel, so there is spare room. An odd number of cache
    # lines for each example keeps the examples from competing for the same cache sets.
    example = ((image[2] * plane // ROW_BYTES + 2) | 1) * ROW_BYTES
    copy = Planes(target, image[0], image[2], image[1], line, plane, example, top * line + left)
    return copy, Memory(example, copy)


def pixel_convolution(
    node: Node, x: Memory, layout: Planes, out: Shape, scales: np.ndarray, shifts: np.ndarray
) -> Sourced:
    """Return the kernel and operands for a first layer that multiplies raw pixels as integers.

    `scales` and `shifts` standardise each colour, and are applied to the sums.
    """
    weight, stride = as_floats(node.tensors["weight"]), node.settings["stride"]
    inside, borders = _border_kinds(node, (layout.pixels, layout.width), out)
    taken = (inside[0] @ (weight.astype(np.int8) @ shifts) @ inside[1].T).transpose(1, 2, 0)
    rows = weight.transpose(0, 3, 1, 2).astype(np.int8)
    if weight.shape[2] == layout.line:  # Then the rows follow one another.
        rows = rows.reshape(*rows.shape[:2], 1, -1)
    rows = np.pad(rows, [(0, 0)] * 3 + [(0, -rows.shape[3] % QUAD)])
    units = np.ascontiguousarray(rows).view("<i4")
    run = _longest_part(units.shape[3], LONGEST_NARROW_RUN)
    grid = [np.arange(units.shape[2]), np.arange(0, rows.shape[3], QUAD * run)]
    offsets = _places(grid, (0, layout.line, 1))
    starts = _places([np.arange(out[a]) * stride[a] for a in (0, 1)], (0, layout.line, 1))
    sizes = layout.example, layout.plane, len(offsets), run, layout.channels
    source = PixelConvolution(layout.target, len(starts), out[2], 1, *sizes)
    blocks = _in_blocks(units, 1, source.lanes)
    return _patterned(source, starts), [
        x,
        starts,
        offsets,
        blocks,
        borders,
        *map(as_sums, (taken, scales)),
    ]


def binary_convolution(
    target: Target, node: Node, bits: Operand, image: Image, out: Shape
) -> Sourced:
    """Return the kernel and operands for a convolution of packed signs with one-bit weights."""
    octets, groups = _octets(node), node.settings["groups"]
    units, group_units = octets.view("<u4"), image.pixel_units // groups
    limits = LONGEST_BYTE_RUN if target.counts_bytes else units.size, 1
    if image.form == "nibbles":  # Look-ups go two or three at a time, so a run must be even.
        units, limits = _nibbles(octets), (LONGEST_LOOKUP_RUN, 2)
    starts, offsets, run = walk(node, image.padded, out, group_units, *limits)
    sizes = math.prod(image.padded), group_units, len(offsets), run
    source = BinaryConvolution(target, len(starts), out[2], groups, *sizes, any(image.padding))
    borders, perfect = _borders(node, octets, image, out)
    perfect = perfect.astype(f"i{source.count_bits // 8}")
    blocks = _in_blocks(units, groups, source.lanes)
    return _patterned(source, starts), [bits, starts, offsets, blocks, borders, perfect]


def level_convolution(target: Target, node: Node, x: Operand, image: Image, out: Shape) -> Sourced:
    """Return the kernel and operands for a convolution of two-bit levels with one-bit weights."""
    octets, groups = _octets(node), node.settings["groups"]
    group_units = image.pixel_units // groups
    starts, offsets, run = walk(node, image.padded, out, group_units, 2 * octets.size)
    sizes = math.prod(image.padded), group_units, len(offsets), run
    source = LevelConvolution(target, len(starts), out[2], groups, *sizes, any(image.padding))
    blocks = _in_blocks(_nibbles(octets)[..., :group_units], groups, source.lanes)
    alternating = blocks.reshape(-1, 2, source.width // 2).swapaxes(1, 2)  # For `WideCounts`.
    borders, perfect = _borders(node, octets, image, out)
    return _patterned(source, starts), [
        x,
        starts,
        offsets,
        alternating,
        borders,
        (3 * perfect).astype(np.int16),
    ]


def _octets(node: Node) -> np.ndarray:
    """Return one-bit weights as bytes of 8 channels, filled up to whole words."""
    weight = node.tensors["weight"]
    filled = np.pad(weight, [(0, 0)] * 3 + [(0, -weight.shape[3] % WORD)])
    return np.packbits(filled, axis=3, bitorder="little")


def _nibbles(octets: np.ndarray) -> np.ndarray:
    return np.stack([octets & 15, octets >> 4], -1).reshape(*octets.shape[:3], -1)


def _border_kinds(
    node: Node, sides: tuple[int, ...], out: Shape
) -> tuple[list[np.ndarray], np.ndarray]:
    """Sort a convolution's output pixels into kinds, by which of their taps fall on padding.

    Returns, for each axis, a table of which taps lie inside the image for each kind. It also
    returns each output pixel's kind.
    """
    inside, kinds, settings = [], [], node.settings
    for axis in (0, 1):
        corners = np.arange(out[axis]) * settings["stride"][axis] - settings["padding"][axis]
        taps = np.arange(node.tensors["weight"].shape[1 + axis]) * settings["dilation"][axis]
        at = corners[:, None] + taps
        patterns, kind = np.unique((at >= 0) & (at < sides[axis]), axis=0, return_inverse=True)
        inside.append(patterns.astype(np.int32))
        kinds.append(kind.ravel())
    return inside, (kinds[0][:, None] * len(inside[1]) + kinds[1]).astype(np.int32)


def _borders(node: Node, octets: np.ndarray, image: Image, out: Shape) -> tuple[np.ndarray, ...]:
    """Return each output pixel's kind of border, and each kind's result if no sign mismatched.

    Padding is stored as clear bits, which mismatch every +1 weight, although padding must add 0.
    These results correct for that.
    """
    ones = np.bitwise_count(octets.view("<u4")).sum(axis=3, dtype=np.int32)
    inside, borders = _border_kinds(node, image.shape, out)
    gains = node.tensors["weight"].shape[3] - 2 * ones
    perfect = (inside[0] @ gains @ inside[1].T).transpose(1, 2, 0) + 2 * ones.sum(axis=(1, 2))
    return borders, perfect
