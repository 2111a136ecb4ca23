/* Turns a table's row into a model's features, in whole numbers. Each feature asks one thing of a column.
 * Steps and words are compared as floats, by their bits, so that each sign is the one of training. */

enum { BS_ABOVE, BS_EQUAL, BS_GAP, BS_SCALED };

typedef struct {
    int32_t count, one;    /* The features, and what stands for +1. */
    const int32_t *scales; /* For each feature that is BS_SCALED, seven numbers. */
    const bs_test *tests;  /* For each feature, 4 times its column plus its test. */
    const int32_t *values; /* For each that is BS_ABOVE or BS_EQUAL, the rank that it compares with. */
    const int32_t *fills;  /* For each column, what a gap counts as: a rank, or else in fixed point. */
    const int8_t *bits;    /* For each column, its bits after the point. */
} bs_encoding;

/* Returns a number that orders floats as their values do. */
BS_INLINE int32_t bs_rank(uint32_t bits) {
    return bits >> 31 ? -(int32_t)(bits & 0x7FFFFFFFu) : (int32_t)bits;
}

/* Returns the rank of a number in fixed point, which is cut to a float's 24 bits. */
BS_KERNEL int32_t bs_rank_of_fixed(int32_t x, int32_t bits) {
    uint32_t size = (uint32_t)(x < 0 ? -x : x), field = (uint32_t)(157 - bits);
    if (!size) return 0;
    for (; !(size >> 24); size <<= 8) field -= 8;
    for (; !(size >> 31); size <<= 1) field--;
    size = (field << 23) + (size >> 8);
    return x < 0 ? -(int32_t)size : (int32_t)size;
}

/* Writes the features. In fixed point, a word of 2 to the 24 or more in size is the bits of its float. */
BS_KERNEL void bs_encode(const bs_encoding *own, const int32_t *row, int are_floats, int32_t *out) {
    const float *floats = (const float *)(const void *)row;
    const int32_t *value = own->values, *scale = own->scales;
    int32_t at, column = -1, x = 0;
    int is_gap = 0;
    for (at = 0; at < own->count; at++) {
        const int32_t test = (int32_t)(own->tests[at] & 3);
        if (column != (int32_t)(own->tests[at] >> 2)) {
            column = (int32_t)(own->tests[at] >> 2);
            is_gap = are_floats ? bs_kind_of(floats + column) == BS_NAN : row[column] == BS_NO_READING;
            if (is_gap)
                x = own->fills[column];
            else if (test == BS_SCALED)
                x = bs_reading(row, column, are_floats, scale);
            else if (are_floats)
                x = bs_rank(bs_bits(floats[column]));
            else if (test == BS_EQUAL && (row[column] >= 0x1000000 || row[column] <= -0x1000000))
                x = bs_rank((uint32_t)row[column]);
            else
                x = bs_rank_of_fixed(row[column], own->bits[column]);
        }
        if (test == BS_SCALED)
            out[at] = bs_standard(x, scale), scale += 7;
        else
            out[at] = (test == BS_GAP ? is_gap : test == BS_ABOVE ? x > *value++ : x == *value++) ? own->one : -own->one;
    }
}
