"""The most that a core can do with a kernel's own instructions, with nothing read from memory."""

import ctypes
import timeit
from dataclasses import dataclass
from typing import Any

import numpy as np

from boldsam._core.code_cache import source_digest
from boldsam._core.llvm import ADDRESS, I8, I16, I32, I64, Code, Pointer, Value, Variable
from boldsam.engine.llvm import tiles
from boldsam.engine.llvm.library import Library
from boldsam.engine.llvm.targets import Target

_ROUNDS = 100_000
_SOURCE = source_digest(__file__)  # A loop's repr keys the cache of machine code.


@dataclass(frozen=True)
class _Loop:
    """Each sum feeds its own next step, so that the compiler can hoist nothing."""

    kind: str
    target: Target
    source: str = _SOURCE

    @property
    def chains(self) -> int:
        quarters = 2 if self.kind == "binary" and self.target.shuffle else 3
        return quarters * self.target.registers // 4

    def _step(self, total: Value, fixed: Value) -> Value:
        floats = self.target.floats
        if self.kind in ("real", "depthwise"):
            return total + total.pair_dots(fixed)
        if self.kind == "levels":
            octets = total.viewed_as(I8, 4 * floats)
            return octets + fixed.viewed_as(I8, 4 * floats).look_up(octets)
        if self.kind == "pixels" and self.target.has_vnni:
            return total.plus_dot(fixed, total)
        if self.kind == "pixels":
            return total.viewed_as(I16, 2 * floats) + total.pair_products(fixed)
        if not self.target.shuffle:
            return total + (total ^ fixed).intrinsic("ctpop")
        octets = total.viewed_as(I8, 4 * floats)
        a, b, c = ((fixed + n).viewed_as(I8, 4 * floats).look_up(octets) for n in range(3))
        shifted = (both := a + b + c).viewed_as(I16, 2 * floats) >> 4
        return octets + both + shifted.viewed_as(I8, 4 * floats)

    def emit(self, module: Any, name: str) -> None:
        code, lanes = Code.define(module, name, ADDRESS, I64), self.target.floats
        words = Pointer(code, code.arguments[0].raw, I32)
        sums = [Variable((words + chain * lanes).load(lanes)) for chain in range(self.chains)]
        fixed = (words + self.chains * lanes).load(lanes)
        with code.loop(0, code.arguments[1]):
            for total in sums:
                total.value = self._step(total.value, fixed).viewed_as(I32, lanes)
        for chain, total in enumerate(sums):
            (words + chain * lanes).store(total.value)
        code.builder.ret_void()


@dataclass(frozen=True)
class _TileLoop:
    source: str = _SOURCE

    def emit(self, module: Any, name: str) -> None:
        code = Code.define(module, name, ADDRESS, I64)
        with tiles.configured(code):
            for tile in range(4, 8):
                tiles.run(code, "tileloadd64", tile, code.arguments[0], code.constant(64))
            with code.loop(0, code.arguments[1]):
                for total in range(4):
                    tiles.run(code, "tdpbssd", total, 4 + total // 2, 6 + total % 2)
        code.builder.ret_void()


def _rounds_a_second(loop: Any, target: Target, memory: np.ndarray, rounds: int) -> float:
    library = Library([loop], target)
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.addresses[0])
    return rounds / min(timeit.repeat(lambda: run(memory.ctypes.data, rounds), number=1, repeat=60))


def multiply_adds_a_second(kind: str, target: Target) -> float:
    """`kind` is one of inference_profile.py's."""
    if kind.endswith("tiles"):
        signs = np.random.default_rng(0).choice([-1, 1], 1024).astype("i1")
        return 4 * 16 * 16 * 64 * _rounds_a_second(_TileLoop(), target, signs, _ROUNDS // 10)
    own = _Loop(kind, target)
    words = np.zeros((own.chains + 1, target.floats), np.int32)
    binary = 2 * 3 * 16 if target.shuffle else 32
    a_lane = {"real": 2, "depthwise": 2, "pixels": 4, "levels": 16, "binary": binary}[kind]
    return own.chains * target.floats * a_lane * _rounds_a_second(own, target, words, _ROUNDS)
