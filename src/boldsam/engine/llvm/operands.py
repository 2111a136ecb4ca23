"""Lays out the buffers and weights of each stage in the order that its kernel reads them."""

import math
from dataclasses import dataclass

import numpy as np

from boldsam.engine.format.graph import Node, Shape, as_floats
from boldsam.engine.llvm.lookups import LONGEST_LOOKUP_RUN
from boldsam.engine.llvm.pixels import LONGEST_NARROW_RUN, QUAD, PixelConvolution, Planes
from boldsam.engine.llvm.products import LONGEST_BYTE_RUN, BinaryConvolution, RealConvolution
from boldsam.engine.llvm.rows import Gather
from boldsam.engine.llvm.stage import Source
from boldsam.engine.llvm.targets import Target
from boldsam.engine.llvm.tiles import ROW_BYTES
from boldsam.engine.plan.stages import WORD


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

    Sizes are counted in units. In the forms `floats` and `raw`, a unit is one float or one byte.
    The other forms hold signs: 32 in a unit of `words`, 4 in one of `nibbles`, and 1 in one of
    `bytes`.
    """

    shape: Shape
    padding: tuple[int, ...]
    form: str

    @property
    def pixel_units(self) -> int:
        """The number of units that the channels of one pixel take."""
        channels = self.shape[2]
        words = -(-channels // WORD)
        packed = {"words": words, "nibbles": 8 * words, "bytes": channels + -channels % ROW_BYTES}
        return packed.get(self.form, channels)

    @property
    def _unit_bytes(self) -> int:
        return 4 if self.form in ("floats", "words") else 1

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
    """Return the kernel and operands for a convolution in floats."""
    weight, padded = as_floats(node.tensors["weight"]), image.padded
    groups = 1 if depthwise else node.settings["groups"]
    starts, offsets, run = walk(node, padded, out, weight.shape[3], weight.size)
    sizes = math.prod(padded), weight.shape[3], len(offsets), run
    source = RealConvolution(target, len(starts), out[2], groups, *sizes, depthwise)
    return source, [x, starts, offsets, _in_blocks(weight, groups, source.lanes)]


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
    taken = (inside[0] @ (weight @ shifts) @ inside[1].T).transpose(1, 2, 0).astype(np.float32)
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
    return source, [x, starts, offsets, blocks, borders, taken, scales.astype(np.float32)]


def binary_convolution(
    target: Target, node: Node, bits: Operand, image: Image, out: Shape
) -> Sourced:
    """Return the kernel and operands for a convolution of packed signs with one-bit weights."""
    weight, groups = node.tensors["weight"], node.settings["groups"]
    filled = np.pad(weight, [(0, 0)] * 3 + [(0, -weight.shape[3] % WORD)])
    octets = np.packbits(filled, axis=3, bitorder="little")
    units, group_units = octets.view("<u4"), image.pixel_units // groups
    limits = LONGEST_BYTE_RUN if target.counts_bytes else units.size, 1
    if image.form == "nibbles":  # Look-ups go two or three at a time, so a run must be even.
        units, limits = np.stack([octets & 15, octets >> 4], -1), (LONGEST_LOOKUP_RUN, 2)
    starts, offsets, run = walk(node, image.padded, out, group_units, *limits)
    sizes = math.prod(image.padded), group_units, len(offsets), run
    source = BinaryConvolution(target, len(starts), out[2], groups, *sizes)
    ones = np.bitwise_count(octets.view("<u4")).sum(axis=3, dtype=np.int32)
    blocks, borders = _in_blocks(units, groups, source.lanes), _borders(node, ones, image, out)
    return source, [bits, starts, offsets, blocks, *borders]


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


def _borders(node: Node, ones: np.ndarray, image: Image, out: Shape) -> tuple[np.ndarray, ...]:
    """Return each output pixel's kind of border, and each kind's result if no sign mismatched.

    Padding is stored as clear bits, which mismatch every +1 weight, although padding must add 0.
    These results correct for that. `ones` counts the +1 weights of each tap.
    """
    inside, borders = _border_kinds(node, image.shape, out)
    gains = node.tensors["weight"].shape[3] - 2 * ones
    perfect = (inside[0] @ gains @ inside[1].T).transpose(1, 2, 0) + 2 * ones.sum(axis=(1, 2))
    return borders, perfect.astype(np.float32)
