/* A table's row as a model's features. Each asks one thing of a column, and NaN is a gap. */

enum { BS_ABOVE, BS_EQUAL, BS_GAP, BS_SCALED };

/* `tests` holds 4 times the column, plus the test. Only a scaled feature takes a divisor. */
BS_KERNEL void bs_encode(const float *row, const float *fills, const bs_test *tests,
                         const float *values, const float *divisors, int32_t count, float *out) {
    int32_t at;
    for (at = 0; at < count; at++) {
        int32_t column = (int32_t)(tests[at] >> 2), test = (int32_t)(tests[at] & 3), is_gap;
        uint32_t bits; /* With -ffast-math, a NaN cannot be told in any other way. */
        float x;
        memcpy(&bits, row + column, sizeof bits);
        is_gap = (bits & 0x7FFFFFFFu) > 0x7F800000u;
        x = is_gap ? fills[column] : row[column];
        if (test == BS_SCALED)
            out[at] = (x - values[at]) / *divisors++;
        else if (test == BS_GAP)
            out[at] = is_gap ? 1.0f : -1.0f;
        else
            out[at] = (test == BS_ABOVE ? x > values[at] : x == values[at]) ? 1.0f : -1.0f;
    }
}
