"""Decides which layers run on Intel's matrix unit, AMX, and lays out their weights as its tiles."""

import math

import numpy as np

from boldsam.engine.format.graph import Node, Shape, as_floats
from boldsam.engine.llvm.operands import Image, Memory, Operand, Sourced, as_sums, walk
from boldsam.engine.llvm.pixels import Planes
from boldsam.engine.llvm.targets import Target
from boldsam.engine.llvm.tiles import (
    MOST_STEPS,
    PIECES,
    ROW_BYTES,
    ROWS,
    TiledBinaryConvolution,
    TiledPixelLinear,
    TiledRealConvolution,
)
from boldsam.engine.plan.stages import Job


def suits(target: Target, job: Job, is_whole: bool) -> bool:
    """Return whether a stage should run on AMX.

    The target must have AMX, the layer must fill most of a tile, and a tile's inputs must fit in
    the scratch memory. Real weights must also be exact in bfloat16, and their inputs floats.
    """
    is_binary, is_real = job.op in ("binary", "levels"), job.op == "conv" and not is_whole
    is_dense = (is_binary or is_real or job.op == "pixels") and job.node.settings["groups"] == 1
    if not (target.has_tiles and is_dense):
        return False
    weight, is_padded = job.node.tensors["weight"], any(job.node.settings["padding"])
    filters, height, width, channels = weight.shape
    if job.op == "pixels":
        return weight.shape[1:] == job.inputs[0].shape and not is_padded and filters >= ROWS
    step = ROW_BYTES if is_binary else 2 * ROWS
    steps = height * width * -(-channels // step)
    if min(filters // 2, job.shape[0] * job.shape[1]) < ROWS or channels <= step // 2:
        return False
    if is_binary:
        return steps <= MOST_STEPS
    return PIECES * steps <= MOST_STEPS and not (as_floats(weight).view("u4") & 0xFFFF).any()


def _in_tiles(runs: np.ndarray, step: int) -> np.ndarray:
    """Cut weights into tiles of 16 filters by `step` weights, padded with zeros.

    [filters, runs, run] becomes [tiles across, steps, 16, step].
    """
    filled = np.pad(runs, [(0, -len(runs) % ROWS), (0, 0), (0, -runs.shape[2] % step)])
    return filled.reshape(len(filled) // ROWS, ROWS, -1, step).swapaxes(1, 2)


def _in_quads(runs: np.ndarray) -> np.ndarray:
    """Cut weights into AMX's tiles of bytes, in which a row has 4 weights of each of 16 filters."""
    tiles = _in_tiles(runs, ROW_BYTES)
    return tiles.reshape(*tiles.shape[:3], ROWS, -1).swapaxes(2, 3)


def binary_convolution(target: Target, node: Node, x: Operand, image: Image, out: Shape) -> Sourced:
    """Return the AMX kernel and operands for one-bit weights on signs or levels."""
    weight, units = node.tensors["weight"], image.pixel_units
    starts, offsets, _ = walk(node, image.padded, out, units, ROW_BYTES, ROW_BYTES)
    quads = _in_quads(weight.reshape(len(weight), -1, weight.shape[3]))
    stride = 0 if out[1] % ROWS else units * node.settings["stride"][1]
    sizes = math.prod(image.padded), units, len(offsets), ROW_BYTES, stride
    source = TiledBinaryConvolution(target, len(starts), out[2], 1, *sizes)
    return source, [x, starts, offsets, np.packbits(quads, None, "little")]


def real_convolution(target: Target, node: Node, x: Operand, image: Image, out: Shape) -> Sourced:
    """Return the AMX kernel and operands for a convolution of floats with bfloat16 weights."""
    weight = as_floats(node.tensors["weight"])
    starts, offsets, run = walk(node, image.padded, out, weight.shape[3], weight.size)
    tops = (weight.view("u4") >> 16).astype("<u2").reshape(len(weight), -1, run)
    tiles = _in_tiles(tops, 2 * ROWS)
    pairs = tiles.reshape(*tiles.shape[:3], 2, ROWS).transpose(0, 1, 4, 2, 3)
    sizes = math.prod(image.padded), weight.shape[3], len(offsets), run
    return TiledRealConvolution(target, len(starts), out[2], 1, *sizes), [x, starts, offsets, pairs]


def pixel_linear(
    node: Node, x: Memory, layout: Planes, scales: np.ndarray, shifts: np.ndarray
) -> Sourced:
    """Return the AMX kernel and operands for a linear layer on raw pixels."""
    weight = as_floats(node.tensors["weight"])
    planes = weight.reshape(len(weight), -1, layout.channels).swapaxes(1, 2).astype(np.int8)
    sizes = layout.example, layout.plane, layout.channels, -(-layout.plane // ROW_BYTES)
    taken = (weight.astype(np.int8) @ shifts).sum(axis=(1, 2))
    source = TiledPixelLinear(layout.target, 1, len(weight), 1, *sizes)
    return source, [x, _in_quads(planes), *map(as_sums, (taken, scales))]
