"""Threads that work through a queue of stages, and never wait for one that has not turned up.

The caller posts stages and goes on with its Python, while helpers watch the queue without the GIL.
It joins them when it needs the results. Each part of a stage is claimed by taking a ticket: the
caller's from the front and the helpers' from the back, so that each meets the same examples again.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any

from llvmlite import ir

from boldsam._core.code_cache import source_digest
from boldsam._core.jit import load_functions, this_machine
from boldsam._core.llvm import ADDRESS, I32, I64, VOID, Code, Pointer, Value, Variable
from boldsam._core.threads import pool

# The board's words: counts of tickets that only ever grow, and the size of the team.
_POSTED, _TAKEN, _DONE, _THREADS, _HEAD = 0, 1, 2, 3, 8
# Then comes a slot for each stage, which owns the tickets from _FIRST to before _END.
_FUNCTION, _OPERANDS, _ITEMS, _FRONT, _BACK, _FIRST, _END, _SLOT = *range(7), 8
_SLOTS = 16
_PARTS_A_THREAD = 16
# A helper that finds no work after offering its core this often, some milliseconds, goes to sleep.
_IDLE_TURNS = 10_000


def _read(word: Pointer) -> Value:
    return Value(word.code, word.code.builder.load_atomic(word.raw, "acquire", 8, typ=I64))


def _change(how: str, word: Pointer, value: Value | int) -> Value:
    """Change a word atomically, and return what it held before."""
    raw = value.raw if isinstance(value, Value) else I64(value)
    return Value(word.code, word.code.builder.atomic_rmw(how, word.raw, raw, "acq_rel"))


def _take(word: Pointer, ticket: Value) -> Value:
    """Try to claim a ticket atomically, and tell whether it was still the next one."""
    builder = word.code.builder
    swap = builder.cmpxchg(word.raw, ticket.raw, (ticket + 1).raw, "acq_rel", "acquire")
    return Value(word.code, builder.extract_value(swap, 1))


def _emit_post(module: Any) -> None:
    """Emit `post`, which puts a stage in a slot of the board and issues its tickets."""
    code = Code.define(module, "post", ADDRESS, I64, I64, I64, I64)
    board = Pointer(code, code.arguments[0].raw, I64)
    number, function, operands, items = code.arguments[1:]
    slot, first = board + _HEAD + number * _SLOT, _read(board + _POSTED)
    parts = (_read(board + _THREADS) * _PARTS_A_THREAD).at_most(items)
    # _END comes last, since a helper that sees its new value trusts the rest.
    values = function, operands, items, code.constant(0), parts, first, first + parts
    for word, value in enumerate(values):
        _change("xchg", slot + word, value)
    _change("add", board + _POSTED, parts)
    code.builder.ret_void()


def _emit_work(module: Any) -> None:
    """Emit `work(board, number)`, which runs posted parts.

    Number 0 is the caller, and returns when all that is posted is done.
    """
    code = Code.define(module, "work", ADDRESS, I64)
    board, number = Pointer(code, code.arguments[0].raw, I64), code.arguments[1]
    idle, kind = Variable(code.constant(0)), ir.FunctionType(VOID, [I64] * 3).as_pointer()

    def stays() -> Value:
        is_wanted = (idle.value < _IDLE_TURNS) & (number < _read(board + _THREADS))
        return (_read(board + _DONE) < _read(board + _POSTED)) | ((number > 0) & is_wanted)

    with code.repeat(stays):
        idle.value += 1
        ticket, done = _read(board + _TAKEN), _read(board + _DONE)
        with code.loop(0, (ticket < _read(board + _POSTED)).cast("zext", I64) * _SLOTS) as index:
            # While a ticket is not done, its slot cannot be used again.
            slot = board + _HEAD + index * _SLOT
            end, first = _read(slot + _END), _read(slot + _FIRST)
            with (
                code.when((ticket < end) & (first <= done)),
                code.when(_take(board + _TAKEN, ticket)),
            ):
                is_helper = (number > 0).cast("zext", I64)
                part = _change("add", slot + _FRONT + is_helper, 1 - 2 * is_helper) - is_helper
                items, parts = _read(slot + _ITEMS), end - first
                span = items * part // parts, items * (part + 1) // parts
                function = code.builder.inttoptr(_read(slot + _FUNCTION).raw, kind)
                code.builder.call(function, [v.raw for v in (_read(slot + _OPERANDS), *span)])
                _change("add", board + _DONE, 1)
                idle.value = code.constant(0)
        # If another program wants this core, it had better take it now, while no part is held.
        with code.when(idle.value > 0):
            code.call("SwitchToThread" if os.name == "nt" else "sched_yield", I32)
    code.builder.ret_void()


def _emit(module: Any) -> None:
    _emit_post(module)
    _emit_work(module)


@cache
def _loaded() -> Callable[[str], int]:
    return load_functions(("team", source_digest(__file__)), _emit, this_machine())


class Team:
    """A queue of stages, and the helper threads that work on it beside the caller."""

    def __init__(self) -> None:
        word, address = ctypes.c_int64, ctypes.c_void_p
        post = ctypes.PYFUNCTYPE(None, address, word, word, ctypes.c_char_p, word)
        # The team keeps its code, since threads that miss the cache together each get their own.
        self._code = _loaded()
        self._post = post(self._code("post"))
        self._work = ctypes.CFUNCTYPE(None, address, word)(self._code("work"))
        self._board = (word * (_HEAD + _SLOTS * _SLOT))()
        self._helpers: dict[int, Future[None]] = {}
        self._in_use: list[object] = []

    def muster(self, threads: int) -> None:
        """Start helpers, until the team has this many threads with the caller."""
        self._board[_THREADS] = threads
        for number in range(1, threads):
            if number not in self._helpers or self._helpers[number].done():
                self._helpers[number] = pool().submit(self._help, number)

    def _help(self, number: int) -> None:
        """Work as a helper. As a method, it keeps the code alive if the caller's thread ends."""
        self._work(self._board, number)

    def post(self, function: int, operands: bytes, items: int, arrays: object) -> None:
        """Queue `function(operands, start, stop)` over the items, and keep `arrays` alive."""
        if len(self._in_use) == _SLOTS:
            self.finish()
        self._in_use.append((operands, arrays))
        self._post(self._board, len(self._in_use) - 1, function, operands, items)

    def finish(self) -> None:
        self._work(self._board, 0)
        self._in_use.clear()


_own = threading.local()


def team() -> Team:
    """Return the calling thread's own team."""
    if not hasattr(_own, "team"):
        _own.team = Team()
    return _own.team


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_own).clear())
