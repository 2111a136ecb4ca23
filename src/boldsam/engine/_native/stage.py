"""A stage: one source of values and its epilogue, as a function over items of work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from boldsam._core.llvm import ADDRESS, F32, I64, Code, Pointer, Value
from boldsam.engine._native.epilogue import Place, Step, emit_steps
from boldsam.engine._native.targets import Target

# Takes a row, its first channel, and the values from there on.
Finish = Callable[[Value, Value, Value], None]


@dataclass(frozen=True)
class Source:
    """Computes [rows, channels] in items: `tile` rows of one of `blocks` runs of channels.

    A source holds sizes alone, so that equal ones share code, and its repr keys the disk cache.
    """

    operands: ClassVar[int]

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

    def emit(
        self, operands: Sequence[Pointer], block: Value, first: Value, stop: Value, finish: Finish
    ) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Stage:
    source: Source
    steps: tuple[Step, ...]

    def emit(self, module: Any, name: str) -> None:
        """Define name(operands, rows, first item, stop item)."""
        source, code = self.source, Code.define(module, name, ADDRESS, I64, I64, I64)
        addresses, rows, start, stop = code.arguments
        table = Pointer(code, addresses.raw, ADDRESS)
        count = source.operands + sum(step.operands for step in self.steps)
        operands = [Pointer(code, (table + index).load().raw, F32) for index in range(count)]

        def finish(row: Value, channel: Value, values: Value) -> None:
            at = Place(row, channel, source.pixels, source.channels)
            emit_steps(self.steps, iter(operands[source.operands :]), values, at)

        # Blocks are outermost, so that one block's weights stay in the cache for all the rows.
        tiles = (rows + (source.tile - 1)) // source.tile
        with code.loop(start, stop) as item:
            block = item // tiles if source.blocks > 1 else code.constant(0)
            first = (item - block * tiles) * source.tile
            last = (first + source.tile).at_most(rows)
            source.emit(operands[: source.operands], block, first, last, finish)
        code.builder.ret_void()
