"""Generates the function for one stage: a kernel, followed by an epilogue of elementwise steps."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from boldsam._core.llvm import ADDRESS, F32, I8, I16, I32, I64, Code, Pointer, Value
from boldsam.engine.llvm.epilogue import Row, Step, emit_steps
from boldsam.engine.llvm.targets import Target

# Runs the epilogue on some results. It takes their row, their first channel, and the values.
Finish = Callable[[Row, Value, Value], None]


class Item(NamedTuple):
    """One piece of a stage's work: the rows from `first` to `stop`, of one block of channels."""

    code: Code
    operands: Sequence[Pointer]
    block: Value
    first: Value
    stop: Value
    finish: Finish


def scratch_of(code: Code) -> Pointer:
    """Return a pointer to the running thread's scratch memory, for data too large for the stack."""
    return Pointer(code, code.arguments[-1].raw, I8)


@dataclass(frozen=True)
class Source:
    """The base of all kernels. A kernel emits the code for a stage's main operation.

    Its result is [rows, channels], with a row for each of the `pixels` of each example. The work is
    cut into items, each of `tile` rows and one of `blocks` blocks of channels. A source holds only
    sizes, so equal sources share their code, and its repr is the key of the disk cache.
    """

    target: Target
    pixels: int
    channels: int
    is_whole: bool = field(default=False, kw_only=True)  # Whether its graph is an integer one.

    @property
    def stored_type(self) -> Any:
        """The type of the numbers that pass between stages."""
        return I16 if self.is_whole else F32

    @property
    def sum_type(self) -> Any:
        return I32 if self.is_whole else F32

    @property
    def tile(self) -> int:
        """The number of rows in one item of work."""
        raise NotImplementedError

    @property
    def blocks(self) -> int:
        """The number of blocks that the channels are cut into."""
        return 1

    @property
    def span(self) -> int:
        """The number of channels that the epilogue takes at once."""
        return 4 * self.target.floats

    def row(self, item: Item, number: Value) -> Row:
        """Find the example and the pixel of one of an item's rows."""
        if self.pixels % self.tile:
            return Row(number, number // self.pixels, number % self.pixels)
        pixel = item.first % self.pixels + (number - item.first)  # This needs no division a row.
        return Row(number, item.first // self.pixels, pixel)

    def prepared(self, code: Code) -> AbstractContextManager[None]:
        """Return a context that emits any set-up before the loop over items, and clean-up after."""
        return nullcontext()

    def emit(self, item: Item) -> None:
        """Emit the code that computes one item, and passes its results to `item.finish`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Stage:
    """A kernel and the steps of its epilogue, which are compiled together as one function."""

    source: Source
    steps: tuple[Step, ...]
    operands: int  # How many there are. The source's come first, and then each step's.

    def emit(self, module: Any, name: str) -> None:
        """Add to an LLVM module the function that computes a range of this stage's items.

        Its signature is name(operands, rows, first item, stop item, scratch).
        """
        source, code = self.source, Code.define(module, name, ADDRESS, I64, I64, I64, ADDRESS)
        addresses, rows, start, stop, _ = code.arguments
        table = Pointer(code, addresses.raw, ADDRESS)
        operands = [Pointer(code, (table + at).load().raw, F32) for at in range(self.operands)]
        own = self.operands - sum(step.operands for step in self.steps)

        def finish(row: Row, channel: Value, values: Value) -> None:
            first = values if source.is_whole else values.as_number(F32)
            emit_steps(self.steps, operands[own:], source.channels, row, channel, first)

        # Blocks are outermost, so that one block's weights stay in the cache for all the rows.
        tiles = (rows + (source.tile - 1)) // source.tile
        with source.prepared(code), code.loop(start, stop) as item:
            block = item // tiles if source.blocks > 1 else code.constant(0)
            first = (item - block * tiles) * source.tile
            last = (first + source.tile).at_most(rows)
            source.emit(Item(code, operands[:own], block, first, last, finish))
        code.builder.ret_void()
