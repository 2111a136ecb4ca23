"""Writes the header's part about readings in fixed point, which `model_run_int` takes."""

from boldsam._core import c_text
from boldsam.inputs.preprocessing import Preprocessing

_DECLARED = """
/* model_run_int takes a reading in fixed point: in the units of training, times 2 to the power of
 * its {channel}'s number here. Beyond 32 bits it must stop at INT32_MAX or -INT32_MAX. */
static const int8_t model_input_bits[{count}] = {bits};

/* This stands for NAN. Where the model takes no gap, it gives MODEL_BAD_INPUT and outputs of 0. */
#define MODEL_GAP (-0x7FFFFFFF - 1)

/* Returns value / per_unit in a {channel}'s fixed point, rounded, and stopping at its ends.
 * `per_unit` is positive. For example, 23.5 is model_fixed({channel}, 235, 10). */
static inline model_int_t model_fixed(int {channel}, int32_t value, int32_t per_unit) {{
    const uint32_t size = value < 0 ? 0 - (uint32_t)value : (uint32_t)value;
    const uint32_t per = (uint32_t)per_unit;
    uint32_t whole = size / per, rest = size % per;
    int bits = model_input_bits[{channel}];
    if (bits < 0) whole = bits < -32 ? 0 : ((whole >> (-bits - 1)) + 1) >> 1, rest = 0;
    for (; bits > 0 && !(whole >> 31); bits--) {{
        whole *= 2, rest *= 2;
        if (rest >= per) whole++, rest -= per;
    }}
    if (!(whole >> 31)) whole += 2 * rest >= per;
    if (whole >> 31) whole = 0x7FFFFFFFu;
    return value < 0 ? -(model_int_t)whole : (model_int_t)whole;
}}
"""


def fixed_point_declared(own: Preprocessing, is_row: bool) -> str:
    """Return the lines for an export called `model`. If `is_row`, its channels are columns."""
    bits = own.fixed_bits().tolist()
    table = c_text.braced(list(map(str, bits)))
    if own.columns:
        named = zip(bits, map(c_text.in_comment, own.columns), strict=True)
        table = "{\n" + "".join(f"    {count}, /* {name} */\n" for count, name in named) + "}"
    return _DECLARED.format(count=len(bits), bits=table, channel="column" if is_row else "channel")
