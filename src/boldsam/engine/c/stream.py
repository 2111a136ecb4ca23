"""Writes the C that takes a stream: `model_stream`, `model_start` and `model_push`."""

import math

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c.layerwise import Layerwise
from boldsam.engine.c.program import Program, kernel_text
from boldsam.engine.format.graph import Graph
from boldsam.inputs.kinds import NO_PREPROCESSING

NO_EVENT = -3

_QUEUE, _MOST_CLASSES = 128, 1 << 15
_DECLARED = """
#define MODEL_NO_EVENT (-3) /* model_push: nothing was heard */
#define MODEL_HOP {hop} /* The elements of a stream from one answer to the next. */
{threshold}
/* All the state of one stream. Only the fields with a comment are for you. */
typedef struct {{
{fields}
}} model_stream;

/* Starts a stream, or starts it anew. */
void model_start(model_stream *stream);

/* Takes any number of elements, and returns an event that they completed, or MODEL_NO_EVENT.
 * {event}
 * Further events wait in the stream, and the next pushes return them, also those of no elements. */
int model_push(model_stream *stream, const model_input_t *samples, size_t count);
{fixed}"""
_IN_FIXED_POINT = """
/* Does as model_push, for readings as model_run_int takes them. */
int model_push_int(model_stream *stream, const model_int_t *samples, size_t count);
"""
_NOTES = {
    "outputs": "Those of the latest answer.",
    "whole": "The same, as model_run_int gives them.",
    "lost": f"The events that found no room: {_QUEUE} runs of equal ones can wait.",
    "threshold": "model_start sets it. A higher one gives fewer events.",
}


class Stream:
    """The stream of a program. It collects frames for a `Layerwise` one, and else whole windows.

    Attributes:
        hop: The elements from one answer to the next.
        run_length: The elements for which it does about the work of one `model_run`.
    """

    def __init__(self, graph: Graph, program: Program) -> None:
        own, self._events = graph.preprocessing or NO_PREPROCESSING, graph.events
        hop = own.hop_in(graph.input_shape)
        assert hop
        self.hop, outputs = hop.every * hop.channels, math.prod(graph.output_shape)
        self._macros = {"HELD": hop.steps * hop.channels, "DROPPED": self.hop}
        self.run_length = self.hop
        if isinstance(program, Layerwise):
            self.run_length = program.apart * program.along.frames
            self.hop = program.apart * program.along.every
            self._macros = {"HELD": program.held, "DROPPED": program.apart}
            self._macros |= {"FRAMES": program.along.frames, "FRAMES_APART": program.along.every}
            self._macros |= {"TAKES_READINGS": 1} if own.dtype is np.float32 else {}
        channels = program.entries.channels
        self._macros |= {"FIXED_CHANNELS": channels} if channels else {}
        fields = {"memory": ("u8", program.arena_bytes // 8), "outputs": ("f4", outputs)}
        fields |= {"whole": ("i4", outputs)} if graph.exponents else {}
        fields["lost"] = "u4", 0
        if events := self._events:
            self._macros |= {"SMOOTHING": events["smoothing"], "REST": events["rest"]}
            fields |= {
                "threshold": ("f4", 0),
                "margins": ("i4" if graph.exponents else "f4", (outputs - 1) * events["smoothing"]),
            }
            fields |= {"resting": ("i4", outputs - 1), "answered": ("i4", 0)}
        fields |= dict.fromkeys(("filled", "until", "spoilt", "first", "waiting"), ("i4", 0))
        fields |= {"events": ("i2", _QUEUE), "repeats": ("u2", _QUEUE)}
        self._fields = fields | {
            "held": ("i4" if channels else np.dtype(own.dtype).str, self._macros["HELD"])
        }

    @property
    def bytes(self) -> int:
        """The size of `model_stream`."""
        size = sum(np.dtype(kind).itemsize * (n or 1) for kind, n in self._fields.values())
        return size + -size % 8

    def declared(self, name: str) -> str:
        lines = [
            f"    {c_text.type_of(np.empty(0, kind))} {field}{f'[{count}]' * bool(count)};"
            + (f" /* {_NOTES[field]} */" if field in _NOTES else "")
            for field, (kind, count) in self._fields.items()
        ]
        threshold, event = "", "Each answer is one: what model_run returns for the latest window."
        if self._events:
            threshold = f"#define MODEL_THRESHOLD ({c_text.number(self._events['threshold'])})\n"
            event = "An event is the class of a word that was heard."
        parts = {
            "hop": self.hop,
            "threshold": threshold,
            "fields": "\n".join(lines),
            "event": event,
            "fixed": _IN_FIXED_POINT * ("FIXED_CHANNELS" in self._macros),
        }
        return c_text.renamed(_DECLARED.format_map(parts), name)

    def defined(self, name: str) -> list[str]:
        macros = "\n".join(f"#define BS_{key} {value}" for key, value in self._macros.items())
        return [macros, c_text.renamed(kernel_text("stream"), name)]


def stream_of(graph: Graph, program: Program) -> Stream | None:
    """Return a program's stream, or None if its inputs come in none."""
    has_hop = graph.preprocessing and graph.preprocessing.hop_in(graph.input_shape)
    return Stream(graph, program) if has_hop and graph.output_shape[0] < _MOST_CLASSES else None
