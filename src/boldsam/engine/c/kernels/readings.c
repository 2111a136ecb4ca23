/* Checking and scaling the floats that a sensor gives. */

enum { BS_FINITE, BS_INFINITE, BS_NAN };

/* Says which of those a float is. It reads the bits, since -ffast-math assumes that all are finite. */
BS_INLINE int bs_kind_of(const float *x) {
    volatile uint32_t hidden = bs_bits(*x); /* So that no compiler sees a test of a float in this. */
    uint32_t bits = hidden & 0x7FFFFFFFu;
    return (bits >= 0x7F800000u) + (bits > 0x7F800000u);
}

/* Says whether the model can take these inputs. Only those marked in `gaps`, if any, may be NaN. */
BS_KERNEL int bs_accepts(const float *input, int32_t count, const uint8_t *gaps) {
    int32_t at;
    for (at = 0; at < count; at++) {
        int kind = bs_kind_of(input + at);
        if (kind != BS_FINITE && !(kind == BS_NAN && gaps && gaps[at])) return 0;
    }
    return 1;
}

/* Standardises a reading by its channel's seven numbers: the mean, the rest of the mean that a float
 * cannot hold, the deviation, and four limits. It is clipped to the inner two, and beyond the outer
 * two it gives 0. */
BS_INLINE float bs_scaled(float x, const float *scale) {
    volatile float centred; /* So that -ffast-math cannot add the mean's two parts first. */
    if (x < scale[3] || x > scale[6]) return 0;
    centred = (x < scale[4] ? scale[4] : x > scale[5] ? scale[5] : x) - scale[0];
    return (centred - scale[1]) / scale[2];
}

/* Returns the whole number that is nearest to a float divided by 2 to the `exponent`, and of two the
 * even one. It is limited to the range from -most - 1 to `most`. It needs no routine for floats. */
BS_INLINE int32_t bs_fixed(const float *x, int32_t exponent, int32_t most) {
    const uint32_t bits = bs_bits(*x), field = bits >> 23 & 255, limit = (uint32_t)most + (bits >> 31);
    const int32_t shift = exponent + 150 - (int32_t)(field ? field : 1);
    uint32_t size = (bits & 0x7FFFFFu) | (field ? 0x800000u : 0);
    if (shift > 24 || !size) return 0;
    if (shift > 0)
        size = (size + ((uint32_t)1 << (shift - 1)) - 1 + (size >> shift & 1)) >> shift;
    else
        size = shift < -31 || size > limit >> -shift ? limit : size << -shift;
    if (size > limit) size = limit;
    return (int32_t)(bits >> 31 ? 0 - size : size);
}

#define BS_NO_READING (-0x7FFFFFFF - 1) /* A gap, in fixed point. */

/* Returns a reading in the fixed point with so many bits after the point. */
BS_KERNEL int32_t bs_in_fixed_point(const float *x, int32_t bits) {
    const int32_t fixed = bs_fixed(x, -bits, 0x7FFFFFFF);
    return fixed + (fixed == BS_NO_READING);
}

/* Does as bs_accepts, for readings in fixed point. */
BS_KERNEL int bs_accepts_fixed(const int32_t *input, int32_t count, const uint8_t *gaps) {
    int32_t at;
    for (at = 0; at < count; at++)
        if (input[at] == BS_NO_READING && !(gaps && gaps[at])) return 0;
    return 1;
}
