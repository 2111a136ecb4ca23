/* Turns a table's row into a model's features. Each asks one thing of a column, and NaN is a gap. */

enum { BS_ABOVE, BS_EQUAL, BS_GAP, BS_SCALED };

/* Writes `count` features. For each, `tests` holds 4 times its column plus its test, and `values`
 * what it compares with. A gap counts as its column's entry in `fills`. Each scaled feature takes the
 * next seven numbers of `scales`. */
BS_KERNEL void bs_encode(const float *row, const float *fills, const bs_test *tests,
                         const float *values, const float *scales, int32_t count, float *out) {
    int32_t at;
    for (at = 0; at < count; at++) {
        int32_t column = (int32_t)(tests[at] >> 2), test = (int32_t)(tests[at] & 3);
        int is_gap = bs_kind_of(row + column) == BS_NAN;
        float x = *(is_gap ? fills + column : row + column);
        if (test == BS_SCALED) {
            out[at] = bs_scaled(x, scales);
            scales += 7;
        } else if (test == BS_GAP)
            out[at] = is_gap ? 1.0f : -1.0f;
        else
            out[at] = (test == BS_ABOVE ? x > values[at] : x == values[at]) ? 1.0f : -1.0f;
    }
}
