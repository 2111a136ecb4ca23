"""Generates the driver: the function that runs a model's stages, in one thread or in several."""

import os
from typing import Any

from llvmlite import ir

from boldsam._core.llvm import ADDRESS, I32, I64, VOID, Code, Pointer, Value, Variable

# The schedule has a row for each stage: its function, first operand, blocks, pixels and tile.
SCHEDULE_COLUMNS = 5
# The words for one stage's two counters, of claimed and of finished items. Each has a cache line.
COUNTERS = 16

_PARTS_A_WORKER = 4
_SPINS_BEFORE_YIELDING = 20_000


def emit_driver(module: Any, name: str) -> None:
    """Add to an LLVM module the function that runs a model's stages in order.

    Its signature is name(scratch, schedule, stages, operands, examples, counters, workers). When
    several threads call it, each claims the next free items of a stage, so the work gets done even
    if some of the threads never start.
    """
    code = Code.define(module, name, ADDRESS, ADDRESS, I64, ADDRESS, I64, ADDRESS, I64)
    scratch, schedule, stages, operands, examples, counters, workers = code.arguments
    kind = ir.FunctionType(VOID, [ADDRESS, I64, I64, I64, ADDRESS])
    with code.loop(0, stages) as stage:
        row = Pointer(code, schedule.raw, I64) + stage * SCHEDULE_COLUMNS
        function, operand, blocks, pixels, tile = (row[i] for i in range(SCHEDULE_COLUMNS))
        own, rows = Pointer(code, operands.raw, ADDRESS) + operand, examples * pixels
        items = blocks * ((rows + tile - 1) // tile)

        def work(start: Value, stop: Value) -> None:
            callee = code.builder.inttoptr(function.raw, kind.as_pointer())
            code.builder.call(callee, [own.raw, rows.raw, start.raw, stop.raw, scratch.raw])

        with code.when(workers < 2):
            work(code.constant(0), items)
        with code.when(workers >= 2):
            claimed = Pointer(code, counters.raw, I64) + stage * COUNTERS
            finished = claimed + COUNTERS // 2
            part = (items // (workers * _PARTS_A_WORKER)).at_least(1)
            start = Variable(_add(claimed, part))
            with code.repeat(lambda: start.value < items):
                stop = (start.value + part).at_most(items)
                work(start.value, stop)
                _add(finished, stop - start.value)
                start.value = _add(claimed, part)
            _wait(finished, items)
    code.builder.ret_void()


def _add(counter: Pointer, amount: Value) -> Value:
    """Emit an atomic addition to a counter, and return the counter's value before it."""
    code = counter.code
    return Value(code, code.builder.atomic_rmw("add", counter.raw, amount.raw, "acq_rel"))


def _wait(counter: Pointer, goal: Value) -> None:
    """Emit a loop that waits until a counter that other threads raise has reached `goal`.

    It spins, since a stage takes microseconds. After a long wait it yields the core, because
    another thread may be waiting for one.
    """
    code = counter.code
    spins = Variable(code.constant(0))

    def is_short() -> Value:
        return Value(code, code.builder.load_atomic(counter.raw, "acquire", 8, typ=I64)) < goal

    with code.repeat(is_short):
        spins.value += 1
        with code.when(spins.value > _SPINS_BEFORE_YIELDING):
            code.call("SwitchToThread" if os.name == "nt" else "sched_yield", I32)
