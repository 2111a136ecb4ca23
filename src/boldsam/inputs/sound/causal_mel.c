/* Turns frames of sound into their loudness by band, measured against that of the frames before.
 * All of it is in whole numbers, and a right shift must keep the sign. A frame's real spectrum comes
 * from a complex Fourier transform of half its size. */

typedef struct {
    int32_t frame, step, bands;
    int32_t fall, depth, least; /* The peak's fall in a frame, the floor below it, and the lowest floor. */
    int32_t slowest;            /* A band's mean moves by at least 2 to the minus this of its error. */
    const int16_t *taper;  /* The window, times 4096. */
    const int16_t *turns;  /* The cosine and the sine of -2 pi k / frame, times 16384. */
    const uint8_t *order;  /* Each of frame / 2 numbers, with its bits reversed. */
    const uint8_t *spans;  /* Each band's first frequency, and how many it has. */
    const uint8_t *shares; /* Their weights, band after band. */
} bs_causal_mel;

/* Writes the emphasised and tapered samples to z, in the transform's order. Returns the shift that
 * makes their sizes add up to under 2 to the 17, so that no sum in the transform overflows. */
BS_KERNEL int32_t bs_taper(const bs_causal_mel *own, const int16_t *samples, int32_t *z) {
    const int16_t *taper = own->taper, *end = samples + own->frame;
    const uint8_t *order = own->order;
    int32_t last = 0;
    uint32_t total = 512;
    do {
        int32_t *pair = z + 2 * *order++, next = samples[0];
        int32_t even = (8 * next - 7 * last) * taper[0], odd;
        last = samples[1];
        odd = (8 * last - 7 * next) * taper[1];
        pair[0] = even, pair[1] = odd;
        total += (uint32_t)(even < 0 ? -even : even) >> 9;
        total += (uint32_t)(odd < 0 ? -odd : odd) >> 9;
        taper += 2;
    } while ((samples += 2) != end);
    return bs_bit_length(total + (total >> 4)) - 8;
}

/* Shifts z, and does the transform's first two passes, which need no multiplication. */
BS_KERNEL void bs_first_passes(int32_t *z, const int32_t *end, int32_t shift) {
    const int32_t half = (int32_t)1 << (shift - 1);
    do {
        int32_t a = (z[0] + half) >> shift, b = (z[2] + half) >> shift;
        int32_t c = (z[4] + half) >> shift, d = (z[6] + half) >> shift;
        const int32_t first = a - b, second = c - d;
        z[0] = a + b + (c + d), z[4] = a + b - (c + d);
        a = (z[1] + half) >> shift, b = (z[3] + half) >> shift;
        c = (z[5] + half) >> shift, d = (z[7] + half) >> shift;
        z[1] = a + b + (c + d), z[5] = a + b - (c + d);
        z[2] = first + (c - d), z[6] = first - (c - d);
        z[3] = a - b - second, z[7] = a - b + second;
    } while ((z += 8) != end);
}

/* Joins transforms of `span` points in pairs. */
BS_KERNEL void bs_pass(const bs_causal_mel *own, int32_t *z, int32_t span) {
    const int16_t *turn = own->turns;
    const int32_t stride = own->frame / span, gap = 2 * span;
    int32_t k;
    for (k = 0; k < span; k++, turn += stride) {
        const int32_t cosine = turn[0], sine = turn[1];
        int32_t *a = z + 2 * k;
        const int32_t *last = a + (own->frame - gap);
        for (;;) {
            int32_t *b = a + gap;
            const int32_t along = (b[0] * cosine - b[1] * sine) >> 14, real = a[0];
            const int32_t across = (b[0] * sine + b[1] * cosine) >> 14, imaginary = a[1];
            a[0] = real + along, a[1] = imaginary + across;
            b[0] = real - along, b[1] = imaginary - across;
            if (b == last) break;
            a = b + gap;
        }
    }
}

BS_INLINE int32_t bs_power(int32_t real, int32_t imaginary) {
    return (real >> 2) * (real >> 2) + (imaginary >> 2) * (imaginary >> 2);
}

/* Puts a sixteenth of the power at frequency k in z[2 k], for k from 1 to below frame / 2. */
BS_KERNEL void bs_band_powers(const bs_causal_mel *own, int32_t *z) {
    const int16_t *turn = own->turns + 2;
    int32_t *a = z + 2, *b = z + own->frame - 2;
    for (; a <= b; a += 2, b -= 2, turn += 2) {
        const int32_t real = (a[1] + b[1]) >> 1, imaginary = (b[0] - a[0]) >> 1;
        const int32_t along = (real * turn[0] - imaginary * turn[1]) >> 14, even = (a[0] + b[0]) >> 1;
        const int32_t across = (real * turn[1] + imaginary * turn[0]) >> 14, odd = (a[1] - b[1]) >> 1;
        a[0] = bs_power(even + along, odd + across);
        b[0] = bs_power(even - along, odd - across);
    }
}

/* Returns the sum of every second power, each times its share. There are at most 255. */
BS_INLINE uint64_t bs_weighted(const int32_t *power, const uint8_t *share, const uint8_t *end) {
#if defined(__thumb2__)
    uint64_t sum = 0;
    for (; share != end; power += 2) sum += (uint64_t)(uint32_t)*power * *share++;
    return sum;
#else /* Smaller chips take long over a product of 64 bits. */
    uint32_t low = 0, high = 0;
    for (; share != end; power += 2, share++) {
        low += ((uint32_t)*power & 0xFFFFu) * *share;
        high += ((uint32_t)*power >> 16) * *share;
    }
    return ((uint64_t)high << 16) + low;
#endif
}

/* Returns 256 times the logarithm to the base 2 of a number from 1 to below 2 to the 48. */
BS_INLINE int32_t bs_level(uint64_t power) {
    const int32_t dropped = power >> 32 ? 16 : 0;
    const uint32_t top = dropped ? (uint32_t)(power >> 16) : (uint32_t)power;
    const int32_t length = bs_bit_length(top), rest = (int32_t)(top << (32 - length) >> 23 & 255);
    return 256 * (length + dropped - 1) + rest + (rest * (256 - rest) * 89 >> 16);
}

/* Writes one frame's levels to `out`. `recent` holds each band's mean times 16, then the peak, and
 * then the count of frames so far. It starts as zeros. `z` has room for frame + bands numbers. */
BS_KERNEL void bs_frame(const bs_causal_mel *own, const int16_t *samples, int32_t *recent,
                        int32_t *z, bs_sum *out) {
    const int32_t bands = own->bands, shift = bs_taper(own, samples, z);
    const int32_t pace = bs_bit_length((uint32_t)recent[bands + 1]);
    const uint8_t *share = own->shares;
    int32_t *levels = z + own->frame, peak = recent[bands] - own->fall, lowest, overall = 0, at;
    bs_first_passes(z, levels, shift);
    for (at = 4; 2 * at < own->frame; at *= 2) bs_pass(own, z, at);
    bs_band_powers(own, z);
    for (at = 0; at < bands; at++) {
        const uint8_t *end = share + own->spans[2 * at + 1];
        levels[at] = bs_level(bs_weighted(z + 2 * own->spans[2 * at], share, end) + 1) + 512 * shift;
        share = end;
        if (levels[at] > peak) peak = levels[at];
    }
    recent[bands] = peak;
    recent[bands + 1] += pace < own->slowest;
    lowest = peak - own->depth > own->least ? peak - own->depth : own->least;
    for (at = 0; at < bands; at++) {
        const int32_t mean = recent[at] > 16 * lowest ? recent[at] : 16 * lowest;
        if (levels[at] < lowest) levels[at] = lowest;
        overall += recent[at] = mean + ((16 * levels[at] - mean) >> pace);
    }
    overall /= bands;
    for (at = 0; at < bands; at++)
        out[at] = (bs_sum)(levels[at] - ((3 * recent[at] + overall) >> 6));
}

/* Writes the levels of a window's `frames`, as those of a stream that starts with it. */
BS_KERNEL void bs_frames(const bs_causal_mel *own, const int16_t *samples, int32_t frames,
                         int32_t *recent, int32_t *z, bs_sum *out) {
    int32_t at;
    for (at = 0; at < own->bands + 2; at++) recent[at] = 0;
    for (at = 0; at < frames; at++)
        bs_frame(own, samples + at * own->step, recent, z, out + at * own->bands);
}
