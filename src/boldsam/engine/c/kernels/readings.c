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
