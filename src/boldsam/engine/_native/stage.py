"""A stage: one source of values and its epilogue, as a function over items of work."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from boldsam._core.llvm import ADDRESS, F32, I8, I64, Code, Pointer, Value
from boldsam.engine._native.epilogue import Step, emit_steps
from boldsam.engine._native.targets import Target

# Takes a row, its first channel, and the values from there on.
Finish = Callable[[Value, Value, Value], None]


def scratch_of(code: Code) -> Pointer:
    """Memory of this thread's own, for what is too large for a small stack."""
    return Pointer(code, code.arguments[-1].raw, I8)


@dataclass(frozen=True)
class Source:
    """Computes [rows, channels] in items: `tile` rows of one of `blocks` runs of channels.

    A source holds sizes alone, so that equal ones share code, and its repr keys the disk cache.
    """

    target: Target
    pixels: int
    channels: int

    @property
    def tile(self) -> int:
        raise NotImplementedError

    @property
    def blocks(self) -> int:
        return 1

    @property
    def span(self) -> int:
        """The lanes that an epilogue takes at once."""
        return 4 * self.target.floats

    def prepared(self, code: Code) -> AbstractContextManager[None]:
        """What goes before and after a run of items."""
        return nullcontext()

    def emit(
        self, operands: Sequence[Pointer], block: Value, first: Value, stop: Value, finish: Finish
    ) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Stage:
    source: Source
    steps: tuple[Step, ...]
    operands: int  # The source's come first, and then those of each step.

    def emit(self, module: Any, name: str) -> None:
        """Define name(operands, rows, first item, stop item, scratch)."""
        source, code = self.source, Code.define(module, name, ADDRESS, I64, I64, I64, ADDRESS)
        addresses, rows, start, stop, _ = code.arguments
        table = Pointer(code, addresses.raw, ADDRESS)
        operands = [Pointer(code, (table + at).load().raw, F32) for at in range(self.operands)]
        own = self.operands - sum(step.operands for step in self.steps)
        finish = partial(emit_steps, self.steps, operands[own:], source.pixels, source.channels)

        # Blocks are outermost, so that one block's weights stay in the cache for all the rows.
        tiles = (rows + (source.tile - 1)) // source.tile
        with source.prepared(code), code.loop(start, stop) as item:
            block = item // tiles if source.blocks > 1 else code.constant(0)
            first = (item - block * tiles) * source.tile
            last = (first + source.tile).at_most(rows)
            source.emit(operands[:own], block, first, last, finish)
        code.builder.ret_void()
