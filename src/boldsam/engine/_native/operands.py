"""What stages read and write: buffers, and the file's tensors laid out as the kernels want them."""

import math
from dataclasses import dataclass

import numpy as np

from boldsam.engine._graph import Node, Shape, as_floats
from boldsam.engine._native.lookups import LONGEST_LOOKUP_RUN
from boldsam.engine._native.pixels import LONGEST_NARROW_RUN, QUAD, PixelConvolution, Planes
from boldsam.engine._native.products import (
    LONGEST_BYTE_RUN,
    BinaryConvolution,
    RealConvolution,
)
from boldsam.engine._native.rows import Gather
from boldsam.engine._native.stage import Source
from boldsam.engine._native.targets import Target
from boldsam.engine._native.tiles import ROW_BYTES
from boldsam.engine._plan import WORD


@dataclass(eq=False)
class Memory:
    """Of each call's own. Padding and spare bits stay 0, so a place serves one `layout`."""

    example_bytes: int
    layout: object = None  # None if every byte is written before it is read.
    read_together: int = 1  # Examples, even if fewer are there.


Operand = Memory | np.ndarray
Sourced = tuple[Source, list[Operand]]


@dataclass(frozen=True)
class Image:
    """A value as a stage reads it. A unit is a float or a raw byte, or else it holds signs: 32 in
    one of `words`, 4 in one of `nibbles`, and 1 in one of `bytes`."""

    shape: Shape
    padding: tuple[int, ...]
    form: str

    @property
    def nibbles(self) -> bool:
        return self.form == "nibbles"

    @property
    def pixel_units(self) -> int:
        channels = self.shape[2]
        words = -(-channels // WORD)
        packed = {"words": words, "nibbles": 8 * words, "bytes": channels + -channels % ROW_BYTES}
        return packed.get(self.form, channels)

    @property
    def _unit_bytes(self) -> int:
        return 4 if self.form in ("floats", "words") else 1

    @property
    def padded(self) -> Shape:
        top, left, bottom, right = self.padding
        return self.shape[0] + top + bottom, self.shape[1] + left + right, self.pixel_units

    @property
    def example_bytes(self) -> int:
        return math.prod(self.padded) * self._unit_bytes

    def pixel_starts(self) -> np.ndarray:
        """In bytes."""
        grid = [np.arange(self.shape[axis]) + self.padding[axis] for axis in (0, 1)]
        return _places(grid, self.padded) * self._unit_bytes


def _places(grid: list[np.ndarray], shape: Shape) -> np.ndarray:
    rows, columns = grid
    return ((rows[:, None] * shape[1] + columns) * shape[2]).ravel().astype(np.int32)


def gather(target: Target, x: Operand, example_size: int, positions: np.ndarray) -> Sourced:
    """Copy `positions`, [height, width, channels], in the longest runs that they allow."""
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
    """Where each output pixel starts, the way from there to each run, and a run's length."""
    size, settings = node.tensors["weight"].shape[1:3], node.settings
    starts = _places([np.arange(out[a]) * settings["stride"][a] for a in (0, 1)], padded)
    taps = _places([np.arange(size[a]) * settings["dilation"][a] for a in (0, 1)], padded)
    units = (taps[:, None] + np.arange(group_units, dtype=np.int32)).ravel()
    breaks = np.flatnonzero(np.diff(units) != 1) + 1
    stretch = int(np.gcd.reduce([*breaks, len(units)]))
    run = _longest_part(stretch, longest, unit)
    return starts, units[::run], run


def _longest_part(length: int, longest: int, unit: int = 1) -> int:
    return max(n for n in range(unit, min(length, longest) + 1, unit) if length % n == 0)


def _in_blocks(filters: np.ndarray, groups: int, lanes: int) -> np.ndarray:
    """[filters, depth] as [groups, blocks, depth, lanes], with zeros in spare lanes."""
    grouped = filters.reshape(groups, len(filters) // groups, -1)
    filled = np.pad(grouped, [(0, 0), (0, -grouped.shape[1] % lanes), (0, 0)])
    return filled.reshape(groups, -1, lanes, filled.shape[2]).swapaxes(2, 3)


def real_convolution(
    target: Target, node: Node, x: Operand, image: Image, out: Shape, depthwise: bool
) -> Sourced:
    weight, groups, padded = (
        as_floats(node.tensors["weight"]),
        node.settings["groups"],
        image.padded,
    )
    groups = 1 if depthwise else groups
    starts, offsets, run = walk(node, padded, out, weight.shape[3], weight.size)
    sizes = math.prod(padded), weight.shape[3], len(offsets), run
    source = RealConvolution(target, len(starts), out[2], groups, *sizes, depthwise)
    return source, [x, starts, offsets, _in_blocks(weight, groups, source.lanes)]


def planes(target: Target, node: Node, image: Shape) -> tuple[Planes, Memory]:
    top, left, bottom, right = node.settings["padding"]
    line = left + image[1] + right
    plane = (top + image[0] + bottom) * line
    # The last step may reach past the last pixel. An odd number of lines spreads over the cache.
    example = ((image[2] * plane // ROW_BYTES + 2) | 1) * ROW_BYTES
    copy = Planes(target, image[0], image[2], image[1], line, plane, example, top * line + left)
    return copy, Memory(example, copy)


def pixel_convolution(
    node: Node, x: Memory, layout: Planes, out: Shape, scales: np.ndarray, shifts: np.ndarray
) -> Sourced:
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
    weight, groups = node.tensors["weight"], node.settings["groups"]
    filled = np.pad(weight, [(0, 0)] * 3 + [(0, -weight.shape[3] % WORD)])
    octets = np.packbits(filled, axis=3, bitorder="little")
    units = np.stack([octets & 15, octets >> 4], -1) if image.nibbles else octets.view("<u4")
    group_units = image.pixel_units // groups
    longest = LONGEST_BYTE_RUN if target.counts_bytes else units.size
    # Look-ups go two or three at a time, and their stretches are multiples of 8.
    limits = (LONGEST_LOOKUP_RUN, 2) if image.nibbles else (longest, 1)
    starts, offsets, run = walk(node, image.padded, out, group_units, *limits)
    sizes = math.prod(image.padded), group_units, len(offsets), run
    source = BinaryConvolution(target, len(starts), out[2], groups, *sizes)
    ones = np.bitwise_count(octets.view("<u4")).sum(axis=3, dtype=np.int32)
    blocks, borders = _in_blocks(units, groups, source.lanes), _borders(node, ones, image, out)
    return source, [bits, starts, offsets, blocks, *borders]


def _border_kinds(
    node: Node, sides: tuple[int, ...], out: Shape
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each axis, which taps lie inside the image at each kind of border. And each pixel's."""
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
    """Each pixel's kind of border, and for each kind the counts at zero mismatches.

    Padding is stored as clear bits, which mismatch every +1 weight, but it must add 0.
    """
    inside, borders = _border_kinds(node, image.shape, out)
    gains = node.tensors["weight"].shape[3] - 2 * ones
    perfect = (inside[0] @ gains @ inside[1].T).transpose(1, 2, 0) + 2 * ones.sum(axis=(1, 2))
    return borders, perfect.astype(np.float32)
