/* Turns a window of a series into each channel's level and the loudness of its bands, in whole numbers. */

typedef struct {
    const bs_fourier *fourier;
    int32_t window, stride; /* A channel's readings, and how far they lie apart. */
    int32_t frame, frames, bands;
    int32_t level_shift, loudness_shift;
    const int32_t *taper;  /* The window's first half, with any middle value. */
    const uint16_t *edges; /* Each band's first frequency, and then the end of the last. */
} bs_whole_spectrum;

BS_INLINE int32_t bs_rounded(int32_t x, int32_t shift) {
    x = ((x >> (shift - 1)) + 1) >> 1;
    return x > 32767 ? 32767 : x < -32767 ? -32767 : x;
}

/* Returns 1024 times the logarithm to the base 2 of 1 + power / floor, where the floor is `digits`
 * times 2 to the `places`. */
BS_KERNEL int32_t bs_octaves(uint64_t power, int32_t digits, int32_t places) {
    int32_t octaves = -bs_logarithm((uint32_t)digits);
    if (places >= 0)
        power = (power >> (places < 63 ? places : 63)) + (uint32_t)digits;
    else
        power += (uint32_t)(digits >> (places > -15 ? -places : 15)), octaves -= 1024 * places;
    octaves += bs_logarithm(power ? power : 1);
    return octaves < 0 ? 0 : octaves > 65535 ? 65535 : octaves;
}

/* Writes one channel's 1 + bands features. Its readings start at number `first`, and are cut into frames
 * whose starts are evenly spread. `z` is scratch for bs_powers, and `sums` for each band. */
BS_KERNEL void bs_spectrum(const bs_whole_spectrum *own, const int32_t *input, int32_t first, int are_floats,
                           const int32_t *scale, const int16_t *quietest, int32_t *z, uint64_t *sums,
                           int32_t *out) {
    const int32_t gaps = own->frames > 1 ? own->frames - 1 : 1;
    int32_t lowest = 0x7FFFFFFF, highest = -0x7FFFFFFF, level, length, frame, band, at;
    uint64_t total = 0;
    for (at = 0; at < own->window; at++) {
        const int32_t x = bs_standard_at(input, first + at * own->stride, are_floats, scale);
        if (x < lowest) lowest = x;
        if (x > highest) highest = x;
        total += (uint32_t)(x + 0x40000000); /* So that the division rounds down. */
    }
    level = (int32_t)(total / (uint32_t)own->window) - 0x40000000;
    length = bs_bit_length((uint32_t)((highest - level) | (level - lowest)));
    for (band = 0; band < own->bands; band++) sums[band] = 0;
    for (frame = 0; frame < own->frames; frame++) {
        const int32_t start = first + frame * (own->window - own->frame) / gaps * own->stride;
        for (at = 0; at < own->frame; at++) {
            const int32_t x = bs_standard_at(input, start + at * own->stride, are_floats, scale);
            const int32_t mirrored = own->frame - 1 - at;
            z[at] = bs_tapered(own->fourier, x - level, own->taper[at < mirrored ? at : mirrored], length);
        }
        for (; at < own->fourier->size; at++) z[at] = 0;
        bs_powers(own->fourier, z);
        for (band = 0; band < own->bands; band++)
            for (at = own->edges[band]; at < (int32_t)own->edges[band + 1]; at++) sums[band] += bs_power_at(z, at);
    }
    out[0] = bs_rounded(level, own->level_shift);
    for (band = 0; band < own->bands; band++) {
        const int32_t octaves = bs_octaves(sums[band], quietest[0], quietest[1] - 2 * length);
        out[1 + band] = bs_rounded(octaves * 11357, own->loudness_shift); /* That is ln 2 / 2, times 2 to the 15. */
    }
}
