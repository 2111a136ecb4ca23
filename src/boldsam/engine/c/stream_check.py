"""Pushes a stream into a C export, and compares its events with the engine's."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boldsam.engine.c.check import have_same_bits
from boldsam.engine.c.files import prefix_of
from boldsam.engine.c.layerwise import program_for
from boldsam.engine.c.stream import NO_EVENT, Stream
from boldsam.engine.c.toolchains import Ran, run_c
from boldsam.engine.events.answers import Answers
from boldsam.engine.events.trigger import Listener
from boldsam.engine.format.graph import Graph

_BLOCK = 512  # Samples, as Arduino's PDM library hands them over.
_PIECE = 1 << 20  # The steps that the engine takes at once.
_NEAR = 1e-3  # As for whole windows.
# To the harness this is a model that takes blocks, and whose last output is the stream's size.
_PUSHER = """\
#include "{source}"

#define {own}_INPUT_SIZE {block}
#define {own}_OUTPUT_SIZE ({upper}_OUTPUT_SIZE + 1)
#define {own}_ARENA_BYTES 8
typedef {name}_input_t {name}_pushed_input_t;

static {name}_stream stream;
static int is_started;

int {name}_pushed_run(const {name}_input_t *input, float *outputs, void *arena) {{
    int event;
    if (!is_started) {name}_start(&stream), is_started = 1;
    event = {name}_push(&stream, input, {block});
    BS_AFTER_STAGE({stages});
    memcpy(outputs, stream.outputs, sizeof stream.outputs);
    outputs[{upper}_OUTPUT_SIZE] = (float)sizeof stream;
    (void)arena;
    return event;
}}
"""


class _Event(NamedTuple):
    block: int  # The one whose push returns it.
    word: int


def pushed(
    source: Path, blocks: np.ndarray, stages: int, target: str, flags: Sequence[str] = ()
) -> Ran:
    """Push each block into one stream. `best` has each push's result."""
    name = prefix_of(source)
    names = {"name": name, "upper": name.upper(), "own": f"{name.upper()}_PUSHED"}
    text = _PUSHER.format(source=source.name, block=blocks.shape[1], stages=stages, **names)
    with tempfile.TemporaryDirectory() as folder:
        (pusher := Path(folder, f"{name}_pushed.c")).write_text(text)
        flags = [*flags, "-iquote", str(source.absolute().parent)]
        return run_c(pusher, blocks, stages + 1, target, flags, sizes=False)


def stream_compared(
    source: Path, graph: Graph, steps: np.ndarray, target: str, flags: Sequence[str] = ()
) -> dict[str, Any]:
    """Report how many of a stream's events the C and the engine share.

    An integer model's must come at the same sample. Its report also counts the `answers` along the
    stream, and those that have the engine's bits. On an emulated board the report has the stream's
    instructions and RAM too.
    """
    program, answers, channels = program_for(graph), Answers(graph), steps[0].size
    # A block completes one answer at most.
    block = min(_BLOCK, Stream(graph, program).hop // channels, len(steps))
    blocks = max(len(steps) // block, -(-answers.first // block))
    steps = np.resize(steps, (blocks * block, *steps.shape[1:]))
    ran = pushed(source, steps.reshape(blocks, -1), len(program.stages), target, flags)
    due, push = np.flatnonzero(ran.best != NO_EVENT), answers.start()
    outputs = np.concatenate([push(own) for own in _pieces(steps)])[:, : ran.outputs.shape[1] - 1]
    ends = (answers.first + answers.every * np.arange(len(outputs)) - 1) // block
    own = [_Event(at, ran.best[at]) for at in due.tolist()]
    if graph.events or graph.exponents:
        expected = list(map(_Event, ends.tolist(), outputs.argmax(axis=1).tolist()))
        expected = (
            _heard(Listener(graph, answers), graph, steps, block) if graph.events else expected
        )
        # Rounding may move a score across the threshold one answer sooner or later.
        shared = _shared(own, expected, 0 if graph.exponents else math.ceil(answers.every / block))
        count = len(own) + len(expected) - shared
    else:
        count = max(len(outputs), len(due))
        shared = _agreeing(ran.outputs[due, :-1], outputs) if len(outputs) == len(due) else 0
    found: dict[str, Any] = {"events": count, "shared_events": shared}
    if graph.exponents:
        same = int(have_same_bits(ran.outputs[ends, :-1], outputs).sum())
        found |= {"answers": len(outputs), "shared_answers": same}
    if rate := getattr(graph.preprocessing, "rate", None):
        found["seconds"] = len(steps) / rate
    if ran.instructions is None:
        return found
    # A model that keeps a window does no work until it has one.
    counts = ran.instructions[min(answers.first // block, len(ran.best) - 1) :].mean(axis=0) / block
    found["instructions_per_step"] = round(float(counts.sum()), 1)
    found["stream_bytes"] = int(ran.outputs[0, -1])
    found["ram_bytes"] = found["stream_bytes"] + ran.stack_bytes
    if rate:
        found["instructions_per_second"] = round(counts.sum() * rate)
    return found


def _pieces(steps: np.ndarray) -> list[np.ndarray]:
    return np.split(steps, range(_PIECE, len(steps), _PIECE))


def _heard(listener: Listener, graph: Graph, steps: np.ndarray, block: int) -> list[_Event]:
    """Return the engine's events as pushes of so many steps return them, which is one at a time."""
    found, free, classes = [], 0, graph.classes or ()
    for event in (event for piece in _pieces(steps) for event in listener.push(piece)):
        at = max(free, (round(event["time"] * listener.rate) - 1) // block)
        found.append(_Event(at, classes.index(event["class"])))
        free = at + 1
    return [event for event in found if event.block < len(steps) // block]


def _shared(own: list[_Event], expected: list[_Event], slack: int) -> int:
    left = set(expected)
    for block, word in own:
        near = (_Event(block + gap, word) for gap in sorted(range(-slack, slack + 1), key=abs))
        left.discard(next((event for event in near if event in left), _Event(-1, -1)))
    return len(expected) - len(left)


def _agreeing(own: np.ndarray, expected: np.ndarray) -> int:
    if expected.shape[1] > 1 or not len(expected):
        return int((own.argmax(axis=1) == expected.argmax(axis=1)).sum())
    return int((np.abs(own - expected) <= _NEAR * (expected.std() + np.abs(expected))).sum())
