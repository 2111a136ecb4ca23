"""Writes the functions that a user's program calls: `model_run`, and `model_run_int`.

Each of them calls `bs_compute`, which a program defines.
"""

import math
from collections import Counter

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c.alarm import alarm_defined
from boldsam.engine.c.fixed_point import fixed_point_declared
from boldsam.engine.c.memory import ALIGNMENT
from boldsam.engine.c.stage import Stage, in_flash
from boldsam.engine.format.graph import Graph
from boldsam.inputs.kinds import NO_PREPROCESSING

_LARGEST = """\
static int bs_largest(const bs_output *outputs) {
    int32_t at, best = 0;
    for (at = 1; at < MODEL_OUTPUT_SIZE; at++)
        if (outputs[at] > outputs[best]) best = at;
    return (int)best;
}"""
_REFUSED = """\
static int bs_refused(float *outputs) {
    const uint32_t nan_bits = 0x7FC00000u;
    int32_t at;
    for (at = 0; at < MODEL_OUTPUT_SIZE; at++) memcpy(outputs + at, &nan_bits, sizeof(float));
    return MODEL_BAD_INPUT;
}"""
_RUN = """\
{function}(const bs_input *input, bs_output *outputs, void *arena) {{{check}
    bs_compute(input, outputs, (uint8_t *)arena);
    return bs_largest(outputs);
}}"""
_CHECK = "\n    if (!bs_accepts(input, MODEL_INPUT_SIZE, {gaps})) return bs_refused(outputs);"
_CONVERTED = """\
/* Writes the input to the arena's end in whole numbers, and returns those. */
static const bs_input *bs_converted(const float *input, void *arena) {{
    bs_input *whole = (bs_input *)(void *)((uint8_t *)arena + {offset});
    int32_t at;
    for (at = 0; at < MODEL_INPUT_SIZE; at++)
        whole[at] = (bs_input)bs_fixed(input + at, MODEL_INPUT_EXPONENT, 32767);
    return whole;
}}"""
_IN_PLACE = """\
/* Runs the model on readings that are floats or in fixed point. Neither kind is copied. */
static int bs_run(const void *input, uint8_t are_floats, int32_t *outputs, uint8_t *arena) {{
    BS_ARE_FLOATS = are_floats;
    bs_compute((const bs_input *)input, outputs, arena);
    return bs_largest(outputs);
}}

int model_run_int(const bs_input *input, int32_t *outputs, void *arena) {{
    if (bs_accepts_fixed(input, MODEL_INPUT_SIZE, {gaps}))
        return bs_run(input, 0, outputs, (uint8_t *)arena);
    memset(outputs, 0, MODEL_OUTPUT_SIZE * sizeof *outputs);
    return MODEL_BAD_INPUT;
}}"""
_WRAPPER = """\
int model_run(const model_input_t *input, float *outputs, void *arena) {{
    int32_t whole[MODEL_OUTPUT_SIZE];
    int best;{check}
    best = {call};
    bs_floats(whole, MODEL_OUTPUT_SIZE, MODEL_OUTPUT_EXPONENT, outputs);
    return best;
}}"""
_DECLARED = """
#define MODEL_OUTPUT_EXPONENT ({exponent})
typedef {type} model_int_t;
{about}
/* Does as model_run, in whole numbers alone. Each of its outputs, times 2 to the power of
 * MODEL_OUTPUT_EXPONENT, is exactly model_run's. */
int model_run_int(const model_int_t *input, int32_t *outputs, void *arena);
"""
_AS_THEY_ARE = """
/* An input of model_run_int is model_run's, divided by 2 to the power of this, and rounded. */
#define MODEL_INPUT_EXPONENT ({exponent})
"""


class Entries:
    """A program's public functions. What they need in flash goes to its `first` stage.

    Attributes:
        takes_floats: Whether `model_run` does.
        channels: Those of the readings in fixed point that `model_run_int` takes, or else 0.
        work: What they do besides the stages, in the units of `costs.PRICES`.
        arena_bytes: What they need of the arena, after the stages' part.
    """

    def __init__(self, graph: Graph, first: Stage) -> None:
        self._graph, own = graph, graph.preprocessing or NO_PREPROCESSING
        self.takes_floats, self.channels = own.dtype is np.float32, 0
        self._gaps = first.array("gaps", own.c_gaps().astype(np.uint8))
        stored = own.stored_shape(graph.input_shape)
        floats = math.prod(stored) * self.takes_floats
        self.work, self.arena_bytes = Counter[str](plain=12 * floats), 0
        self._type, self._about = own.dtype, ""
        if graph.exponents and not graph.preprocessing:
            self._type, self._about = np.int16, _AS_THEY_ARE.format(exponent=graph.exponents[0])
            self.work.update(plain=30 * floats)
            self.arena_bytes = 2 * floats + -(2 * floats) % ALIGNMENT
        elif graph.exponents and self.takes_floats:
            self._type, self._about = np.int32, fixed_point_declared(own, len(stored) == 1)
            self.channels, self.arena_bytes = len(own.fixed_bits()), ALIGNMENT
            first.flash += in_flash(self.channels) * bool(own.hop_in(graph.input_shape))

    def declared(self, name: str) -> str:
        """Return the header's lines about `model_run_int`, if the model has it."""
        if not self._graph.exponents:
            return ""
        kind, exponent = c_text.type_of(np.empty(0, self._type)), self._graph.exponents[1]
        text = _DECLARED.format(exponent=exponent, type=kind, about=self._about)
        return c_text.renamed(text, name)

    def macros(self, offset: int) -> list[str]:
        """Return what the stages need of them. Their part of the arena starts at `offset`."""
        return [f"#define BS_ARE_FLOATS arena[{offset}]"] * bool(self.channels)

    def defined(self, name: str, offset: int) -> list[str]:
        """Return their definitions. Their part of the arena starts at `offset`."""
        check = _CHECK.format(gaps=self._gaps) * self.takes_floats
        parts = [_LARGEST, *[_REFUSED] * self.takes_floats]
        if not self._graph.exponents:
            function = "static int bs_run" if self._graph.alarm else "int model_run"
            parts.append(_RUN.format(function=function, check=check))
        elif self.channels:
            call = "bs_run(input, 1, whole, (uint8_t *)arena)"
            parts += [_IN_PLACE.format(gaps=self._gaps), _WRAPPER.format(check=check, call=call)]
        else:
            given = "bs_converted(input, arena)" if self.takes_floats else "input"
            parts.append(_RUN.format(function="int model_run_int", check=""))
            parts += [_CONVERTED.format(offset=offset)] * self.takes_floats
            parts.append(_WRAPPER.format(check=check, call=f"model_run_int({given}, whole, arena)"))
        return [*(c_text.renamed(part, name) for part in parts), *alarm_defined(self._graph, name)]
