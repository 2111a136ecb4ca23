"""Runs a graph on each of the engine's kernels, between guards. No torch, so that it runs on Arm.

Where the CPU has no AMX, NumPy plays its tiles, so that the code round them is tested everywhere.
"""

import ctypes
from dataclasses import replace
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest

from boldsam._core.llvm import I64, VOID
from boldsam.engine import kernel_names
from boldsam.engine.llvm import tiles
from boldsam.engine.llvm.program import Program
from boldsam.engine.llvm.targets import target_named

PLAYED = "played-amx"
_PLAYED = [] if "amx" in kernel_names() else [pytest.param(PLAYED, marks=pytest.mark.slow)]
KERNELS = [*kernel_names(), *_PLAYED]
every_kernel = pytest.mark.parametrize("kernel", KERNELS)
FENCE = 0xFF  # As a float this is NaN, so reading it shows too.

_INSTRUCTIONS = ("tilezero", "tileloadd64", "tilestored64", "tdpbssd", "tdpbusd", "tdpbf16ps")
_TILES = np.zeros((8, 16, 64), np.uint8)


@ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
def _play(instruction, tile, first, second):
    name = _INSTRUCTIONS[instruction]
    if name == "tilezero":
        _TILES[tile] = 0
    elif name.startswith("tile"):
        memory = (ctypes.c_uint8 * (15 * second + 64)).from_address(first)
        both = _TILES[tile], np.ndarray((16, 64), np.uint8, memory, strides=(second, 1))
        np.copyto(*both[:: 1 if name == "tileloadd64" else -1])
    else:
        left, right, kind = _TILES[first], _TILES[second].view("i1"), "i4"
        if name == "tdpbf16ps":
            left, right = ((own.view("u2").astype("u4") << 16).view("f") for own in (left, right))
            kind = "f"
        elif name == "tdpbssd":
            left = left.view("i1")
        left, right = (own.astype(kind).reshape(16, 16, -1) for own in (left, right))
        _TILES[tile].view(kind)[...] += np.einsum("rkj,kfj->rf", left, right)


llvm.add_symbol("play_tiles", ctypes.cast(_play, ctypes.c_void_p).value)


def _emit_played(code, name, *arguments):
    def number(own):
        if isinstance(own, int):
            return I64(own)
        return own.raw if own.raw.type == I64 else code.builder.ptrtoint(own.raw, I64)

    if name in _INSTRUCTIONS:
        own = [_INSTRUCTIONS.index(name), *arguments, 0, 0][:4]
        code.call("play_tiles", VOID, *map(number, own))


def program_of(graph, kernel, is_raw=False):
    if kernel != PLAYED:
        return Program(graph, target_named(kernel), is_raw=is_raw)
    with mock.patch.object(tiles, "run", _emit_played):
        return Program(graph, replace(target_named(None), has_tiles=True), is_raw=is_raw)


def fenced(program):
    """The workspace that its next call gets, and a mask of what lies between its buffers."""
    program.give_back(space := program.workspace())
    space.memory[:] = FENCE
    for slot in space.slots:
        slot[:] = 0
    return space, space.memory == FENCE


def run_graph(graph, x, kernel):
    """Fills everything between the buffers first, and checks that it stayed as it was."""
    program = program_of(graph, kernel, x.dtype == np.uint8)
    program.chunk = len(x)
    space, between = fenced(program)
    out = program(x, threads=1)
    assert between.sum() >= 64 * len(space.slots) and (space.memory[between] == FENCE).all()
    assert (program(x[-1:], threads=1) == out[-1:]).all()  # A lone example has code of its own.
    return out
