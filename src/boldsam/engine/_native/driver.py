"""The function that runs a model's stages, alone or as one of a team of threads."""

import os
from typing import Any

from llvmlite import ir

from boldsam._core.llvm import ADDRESS, I32, I64, VOID, Code, Pointer, Value, Variable

# A stage's row of the schedule: function, first operand, blocks, pixels, tile.
SCHEDULE_COLUMNS = 5
# A stage's counters of claimed and of finished items, each in its own cache line.
COUNTERS = 16

_PARTS_A_WORKER = 4
_SPINS_BEFORE_YIELDING = 20_000


def emit_driver(module: Any, name: str) -> None:
    """Define name(scratch, schedule, stages, operands, examples, counters, workers).

    Items are claimed, not assigned, so the work gets done however few of the workers turn up.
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
    code = counter.code
    return Value(code, code.builder.atomic_rmw("add", counter.raw, amount.raw, "acq_rel"))


def _wait(counter: Pointer, goal: Value) -> None:
    """Spin, since a stage takes microseconds, but make way if a worker has lost its core."""
    code = counter.code
    spins = Variable(code.constant(0))

    def is_short() -> Value:
        return Value(code, code.builder.load_atomic(counter.raw, "acquire", 8, typ=I64)) < goal

    with code.repeat(is_short):
        spins.value += 1
        with code.when(spins.value > _SPINS_BEFORE_YIELDING):
            code.call("SwitchToThread" if os.name == "nt" else "sched_yield", I32)
