"""Writes the C that applies a model's threshold to its outputs."""

import math

from boldsam._core import c_text
from boldsam.engine.format.graph import Graph

_ANOMALY = """\
int {name}_run(const {name}_input_t *input, float *outputs, void *arena) {{
    if (bs_run(input, outputs, arena) == {upper}_BAD_INPUT) return {upper}_BAD_INPUT;
    return outputs[0] > {upper}_THRESHOLD;
}}"""
_UNKNOWN = """\
int {name}_run(const {name}_input_t *input, float *outputs, void *arena) {{
    float computed[{upper}_OUTPUT_SIZE + 1]; /* The outputs, and how unknown the input is. */
    const int best = bs_run(input, computed, arena);
    int32_t at;
    for (at = 0; at < {upper}_OUTPUT_SIZE; at++) outputs[at] = computed[at];
    if (best == {upper}_BAD_INPUT) return best;{ranges}
    return computed[{upper}_OUTPUT_SIZE] <= {upper}_THRESHOLD ? best : {upper}_UNKNOWN;
}}"""
_RANGES = """
    for (at = 0; at < {upper}_INPUT_SIZE; at++) {{
        const float *ends = known_ranges + 2 * (at / {each} % {channels});
        if (bs_kind_of(input + at) == BS_FINITE && (input[at] < ends[0] || input[at] > ends[1]))
            return {upper}_UNKNOWN;
    }}"""


def alarm_declared(graph: Graph, name: str) -> str:
    """Return the header's lines about the threshold, if the model has one."""
    if graph.alarm is None:
        return ""
    about = f"{name}_run returns 1 if the score, outputs[0], is over this, and otherwise 0."
    if graph.turns_away:
        about = f"{name}_run returns {name.upper()}_UNKNOWN if its score of the input is over this."
    threshold = c_text.number(graph.alarm.threshold)
    return f"\n/* {about} */\n#define {name.upper()}_THRESHOLD ({threshold})\n"


def alarm_defined(graph: Graph, name: str) -> list[str]:
    """Return `model_run` for a model with a threshold. `bs_run` computes its last value."""
    alarm, own, upper = graph.alarm, graph.preprocessing, name.upper()
    if alarm is None or own is None:
        return []
    if not alarm.turns_away:
        return [_ANOMALY.format(name=name, upper=upper)]
    if not alarm.ranges:
        return [_UNKNOWN.format(name=name, upper=upper, ranges="")]
    each = math.prod(own.stored_shape(graph.input_shape)[own.channel_axis :])
    ranges = _RANGES.format(upper=upper, each=each, channels=len(alarm.ranges))
    table = c_text.array("known_ranges", alarm.range_table())
    return [table, _UNKNOWN.format(name=name, upper=upper, ranges=ranges)]
