"""Running a model along a stream, with an answer every few steps."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from boldsam.engine.format.graph import Graph
from boldsam.engine.llvm.program import Program
from boldsam.engine.llvm.targets import target_named
from boldsam.engine.plan.streaming import streamed
from boldsam.errors import InputError

_AT_ONCE = 64

Push = Callable[[np.ndarray], np.ndarray]


class _Cutter:
    """Cuts a stream that comes in any pieces into runs of whole windows."""

    def __init__(self, size: int, every: int) -> None:
        self._size, self._every, self._skipped = size, every, 0
        self._held: np.ndarray | None = None

    def __call__(self, piece: np.ndarray) -> np.ndarray:
        """Return the steps from the start of the first new window to the end of the last."""
        held = piece if self._held is None else np.concatenate([self._held, piece])
        held, self._skipped = held[self._skipped :], max(0, self._skipped - len(held))
        count = max(0, (len(held) - self._size) // self._every + 1)
        self._skipped += max(0, count * self._every - len(held))
        self._held = held[count * self._every :].copy()
        return held[: count and (count - 1) * self._every + self._size]


class Answers:
    """A model compiled for streams. A step is one sample of sound, or one row of a series.

    A model that is causal in time shares the work between its windows. Any other is run on each.

    Attributes:
        first: The steps after which the first answer comes.
        every: The steps from one answer to the next.
    """

    def __init__(self, graph: Graph, kernel: str | None = None, threads: int = 1) -> None:
        own, shape = graph.preprocessing, graph.input_shape
        if own is None or not (hop := own.hop_in(shape)) or graph.further_draws:
            raise InputError("only a single model of sound or of a series takes a stream")
        self.graph, self._own, self._threads = graph, own, threads
        self._framing, self._along = own.framing(shape), streamed(graph, _AT_ONCE)
        self._program = Program(
            self._along.graph if self._along else graph, target_named(kernel), []
        )
        self._nothing = np.empty((0, math.prod(graph.computed_shape)), np.float32)
        self.first, self.every = hop.steps, hop.every
        if self._along and self._framing:
            self.first = (self._along.frames - 1) * self._framing.every + self._framing.steps
            self.every = self._along.every * self._framing.every

    def start(self) -> Push:
        """Start a stream. Returns a function from its next steps to their outputs, [n, outputs]."""
        if not (self._along and self._framing):
            windows, prepared = _Cutter(self.first, self.every), self.graph.preprocessed
            return lambda steps: self._on_windows(windows(steps), self.first, self.every, prepared)
        cut, framer = _Cutter(*self._framing[:2]), self._own.framer(bool(self.graph.exponents))
        runs = _Cutter(self._along.frames, self._along.every)

        def push(steps: np.ndarray) -> np.ndarray:
            return self.on_frames(runs(framer(own))) if len(own := cut(steps)) else self._nothing

        return push

    @property
    def frames_apart(self) -> int:
        """The frames from one answer of `on_frames` to the next."""
        assert self._framing
        return max(1, self.every // self._framing.every)

    def on_frames(self, frames: np.ndarray) -> np.ndarray:
        """Return the outputs along some frames of the front end, from the first whole window on."""
        if not self._along:
            size = math.prod(shape := self.graph.input_shape) // frames.shape[1]
            return self._on_windows(
                frames, size, self.frames_apart, lambda x: x.reshape(-1, *shape)
            )
        graph, size, every = self._along
        if (count := (len(frames) - size) // every + 1) < 1:
            return self._nothing
        padded = np.pad(frames, [(-size % every, _AT_ONCE * every), (0, 0)])
        blocks = _windows(padded, graph.input_shape[0], _AT_ONCE * every)[: -(-count // _AT_ONCE)]
        outputs = self._program(blocks.reshape(-1, *graph.input_shape), self._threads)
        return outputs[:, -_AT_ONCE:].reshape(-1, outputs.shape[2])[:count]

    def _on_windows(self, steps: np.ndarray, size: int, every: int, prepared: Push) -> np.ndarray:
        parts = [self._nothing]
        windows = _windows(steps, size, every) if len(steps) >= size else self._nothing
        for at in range(0, len(windows), _AT_ONCE):
            outputs = self._program(prepared(windows[at : at + _AT_ONCE]), self._threads)
            parts.append(outputs.reshape(len(outputs), -1))
        return np.concatenate(parts)


def _windows(steps: np.ndarray, size: int, every: int) -> np.ndarray:
    return np.moveaxis(sliding_window_view(steps, size, 0)[::every], -1, 1)
