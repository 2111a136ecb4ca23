"""What stages read and write: buffers, and the file's tensors laid out as the kernels want them."""

import math
from dataclasses import dataclass

import numpy as np

from boldsam.engine._graph import Node, Shape, as_floats
from boldsam.engine._native.epilogue import Step
from boldsam.engine._native.products import (
    LONGEST_LOOKUP_RUN,
    TABLE_BYTES,
    BinaryConvolution,
    RealConvolution,
)
from boldsam.engine._native.rows import Gather
from boldsam.engine._native.stage import Source, Stage
from boldsam.engine._native.targets import Target

WORD = 32


@dataclass(eq=False)
class Buffer:
    """Memory of each call's own. That of packed signs is never reused: its padding must stay 0."""

    example_bytes: int
    reusable: bool = True


Operand = Buffer | np.ndarray


@dataclass
class Job:
    """A stage while it is planned, with all that it reads and writes."""

    source: Source
    operands: list[Operand]
    name: str = ""
    steps: tuple[Step, ...] = ()

    @property
    def stage(self) -> Stage:
        return Stage(self.source, self.steps, len(self.operands))

    def append(self, step: Step, *operands: Operand) -> int:
        self.steps += (step._replace(operands=len(operands)),)
        self.operands += operands
        return len(self.steps)


@dataclass(frozen=True)
class PackedImage:
    """Signs as a binary convolution reads them, with its padding round them."""

    shape: Shape
    padding: tuple[int, ...]
    nibbles: bool

    @property
    def pixel_units(self) -> int:
        return -(-self.shape[2] // WORD) * (8 if self.nibbles else 1)

    @property
    def padded(self) -> Shape:
        top, left, bottom, right = self.padding
        return self.shape[0] + top + bottom, self.shape[1] + left + right, self.pixel_units

    @property
    def example_bytes(self) -> int:
        return math.prod(self.padded) * (1 if self.nibbles else 4)

    def pixel_starts(self) -> np.ndarray:
        """In bytes."""
        grid = [np.arange(self.shape[axis]) + self.padding[axis] for axis in (0, 1)]
        return _places(grid, self.padded) * (1 if self.nibbles else 4)


def _places(grid: list[np.ndarray], shape: Shape) -> np.ndarray:
    rows, columns = grid
    return ((rows[:, None] * shape[1] + columns) * shape[2]).ravel().astype(np.int32)


def gather(target: Target, x: Operand, example_size: int, positions: np.ndarray) -> Job:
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
    return Job(source, [x, table, np.zeros(run, np.float32)])


def _walk(
    node: Node, padded: Shape, out: Shape, group_units: int, longest: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each output pixel starts, the way from there to each run, and a run's length."""
    size, settings = node.tensors["weight"].shape[1:3], node.settings
    starts = _places([np.arange(out[a]) * settings["stride"][a] for a in (0, 1)], padded)
    taps = _places([np.arange(size[a]) * settings["dilation"][a] for a in (0, 1)], padded)
    units = (taps[:, None] + np.arange(group_units, dtype=np.int32)).ravel()
    breaks = np.flatnonzero(np.diff(units) != 1) + 1
    stretch = int(np.gcd.reduce([*breaks, len(units)]))
    # Look-ups go two at a time, and their stretches are multiples of 8.
    run = (
        stretch if stretch <= longest else max(n for n in range(2, longest, 2) if stretch % n == 0)
    )
    return starts, units[::run], run


def _in_blocks(filters: np.ndarray, groups: int, lanes: int) -> np.ndarray:
    """[filters, depth] as [groups, blocks, depth, lanes], with zeros in spare lanes."""
    grouped = filters.reshape(groups, len(filters) // groups, -1)
    filled = np.pad(grouped, [(0, 0), (0, -grouped.shape[1] % lanes), (0, 0)])
    return filled.reshape(groups, -1, lanes, filled.shape[2]).swapaxes(2, 3)


def real_convolution(target: Target, node: Node, x: Buffer, padded: Shape, out: Shape) -> Job:
    weight, groups = as_floats(node.tensors["weight"]), node.settings["groups"]
    depthwise = groups > 1 and groups == padded[2] == out[2]
    groups = 1 if depthwise else groups
    starts, offsets, run = _walk(node, padded, out, weight.shape[3], weight.size)
    sizes = math.prod(padded), weight.shape[3], len(offsets), run
    source = RealConvolution(target, len(starts), out[2], groups, *sizes, depthwise)
    return Job(source, [x, starts, offsets, _in_blocks(weight, groups, source.lanes)])


def binary_convolution(
    target: Target, node: Node, bits: Buffer, image: PackedImage, out: Shape
) -> Job:
    weight, groups = node.tensors["weight"], node.settings["groups"]
    filled = np.pad(weight, [(0, 0)] * 3 + [(0, -weight.shape[3] % WORD)])
    octets = np.packbits(filled, axis=3, bitorder="little")
    units = np.stack([octets & 15, octets >> 4], -1) if image.nibbles else octets.view("<u4")
    group_units = image.pixel_units // groups
    longest = LONGEST_LOOKUP_RUN if image.nibbles else units.size
    starts, offsets, run = _walk(node, image.padded, out, group_units, longest)
    sizes = math.prod(image.padded), group_units, len(offsets), run
    source = BinaryConvolution(target, len(starts), out[2], groups, *sizes)
    ones = np.bitwise_count(octets.view("<u4")).sum(axis=3, dtype=np.int32)
    distances = np.bitwise_count(np.arange(16)[:, None] ^ np.arange(TABLE_BYTES) % 16)
    blocks, borders = _in_blocks(units, groups, source.lanes), _borders(node, ones, image, out)
    return Job(source, [bits, starts, offsets, blocks, *borders, distances])


def _borders(
    node: Node, ones: np.ndarray, image: PackedImage, out: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's kind of border, and for each kind the counts at zero mismatches.

    Padding is stored as clear bits, which mismatch every +1 weight, but it must add 0.
    """
    inside, kinds = [], []
    for axis in (0, 1):
        corners = np.arange(out[axis]) * node.settings["stride"][axis] - image.padding[axis]
        at = corners[:, None] + np.arange(ones.shape[1 + axis]) * node.settings["dilation"][axis]
        patterns, kind = np.unique(
            (at >= 0) & (at < image.shape[axis]), axis=0, return_inverse=True
        )
        inside.append(patterns.astype(np.int32))
        kinds.append(kind.ravel())
    gains = node.tensors["weight"].shape[3] - 2 * ones
    perfect = (inside[0] @ gains @ inside[1].T).transpose(1, 2, 0) + 2 * ones.sum(axis=(1, 2))
    borders = kinds[0][:, None] * len(inside[1]) + kinds[1]
    return borders.astype(np.int32), perfect.astype(np.float32)
