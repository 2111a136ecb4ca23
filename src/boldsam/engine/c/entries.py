"""Writes the functions that a user's program calls: `model_run`, and `model_run_int`.

Each of them calls `bs_compute`, which a program defines.
"""

import math
from collections import Counter

import numpy as np

from boldsam._core import c_text
from boldsam.engine.c.alarm import alarm_defined
from boldsam.engine.c.memory import ALIGNMENT
from boldsam.engine.c.stage import Stage
from boldsam.engine.format.graph import Graph
from boldsam.inputs.kinds import NO_PREPROCESSING
from boldsam.inputs.preprocessing import FixedPoint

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
/* Writes so many inputs to the arena's end in fixed point, and returns them. */
static const bs_input *bs_converted(const float *input, int32_t count, void *arena) {{
    bs_input *whole = (bs_input *)(void *)((uint8_t *)arena + {offset});
    int32_t at;
    for (at = 0; at < count; at++) whole[at] = (bs_input)({converted});
    return whole;
}}"""
_WRAPPER = """\
static int bs_run(const model_input_t *input, int32_t *whole, float *outputs, void *arena) {{
    int best;{check}
    best = model_run_int({given}, whole, arena);
    bs_floats(whole, MODEL_OUTPUT_SIZE, MODEL_OUTPUT_EXPONENT, outputs);
    return best;
}}

int model_run(const model_input_t *input, float *outputs, void *arena) {{
    int32_t whole[MODEL_OUTPUT_SIZE];
    return bs_run(input, whole, outputs, arena);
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
        work: What they do besides the stages, in the units of `costs.PRICES`.
        arena_bytes: What they need of the arena, after the stages' part.
    """

    def __init__(self, graph: Graph, first: Stage) -> None:
        self._graph, own = graph, graph.preprocessing or NO_PREPROCESSING
        self.takes_floats = own.dtype is np.float32
        self._gaps = first.array("gaps", own.c_gaps().astype(np.uint8))
        floats = math.prod(own.stored_shape(graph.input_shape)) * self.takes_floats
        self.work, self.arena_bytes = Counter[str](plain=12 * floats), 0
        self._fixed = FixedPoint(own.dtype, "", "")
        if graph.exponents and self.takes_floats:
            self._fixed = own.c_fixed_point(first) if graph.preprocessing else self._as_they_are()
            self.work.update(plain=30 * floats)
            size = floats * np.dtype(self._fixed.dtype).itemsize
            self.arena_bytes = size + -size % ALIGNMENT

    def _as_they_are(self) -> FixedPoint:
        assert self._graph.exponents
        about = _AS_THEY_ARE.format(exponent=self._graph.exponents[0])
        return FixedPoint(np.int16, "bs_fixed(input + at, MODEL_INPUT_EXPONENT, 32767)", about)

    def declared(self, name: str) -> str:
        """Return the header's lines about `model_run_int`, if the model has it."""
        if not self._graph.exponents:
            return ""
        kind, exponent = c_text.type_of(np.empty(0, self._fixed.dtype)), self._graph.exponents[1]
        text = _DECLARED.format(exponent=exponent, type=kind, about=self._fixed.declared)
        return c_text.renamed(text, name)

    def defined(self, name: str, offset: int) -> list[str]:
        """Return their definitions. Their part of the arena starts at `offset`."""
        check = _CHECK.format(gaps=self._gaps) * self.takes_floats
        parts = [_LARGEST, *[_REFUSED] * self.takes_floats]
        if not self._graph.exponents:
            function = "static int bs_run" if self._graph.alarm else "int model_run"
            parts.append(_RUN.format(function=function, check=check))
        else:
            parts += [*self._fixed.defined, _RUN.format(function="int model_run_int", check="")]
            given = "input"
            if self.takes_floats:
                parts.append(_CONVERTED.format(offset=offset, converted=self._fixed.converted))
                given = "bs_converted(input, MODEL_INPUT_SIZE, arena)"
            parts.append(_WRAPPER.format(check=check, given=given))
        return [*(c_text.renamed(part, name) for part in parts), *alarm_defined(self._graph, name)]
