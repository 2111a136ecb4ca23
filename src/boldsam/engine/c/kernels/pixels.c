/* Computes the first convolution on raw pixels, in whole numbers.
 *
 * A standardised pixel is pixel * scale - shift, with a scale and a shift for each channel. So each
 * channel has a sum of its own. Weights are [filter][channel][taps, filled up to fours]. */

#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)
#define BS_SIMD32
#include <arm_acle.h>
#endif

/* The pixels under four taps, in the order 1, 3, 2, 4, which suits Arm's paired multiplies. */
typedef union {
    uint16_t taps[4];
    uint64_t all;
} bs_taps;

typedef struct {
    const float *scales;
    const float *totals; /* What the shifts take from each filter, where no tap is padding. */
    const float *shares; /* [tap][filter]: each tap's part of that. */
} bs_levels;

/* Returns four weights as signed bytes, the first in the lowest. */
BS_INLINE uint32_t bs_quad(const void *weights, int form, int32_t at) {
    uint32_t bits;
    if (form == BS_INT8) return ((const uint32_t *)weights)[at];
    bits = (uint32_t)((const uint8_t *)weights)[at >> 1] >> (at & 1) * 4 & 15;
    return ~((bits * 0x00204081u & 0x01010101u) * 0xFEu);
}

BS_INLINE int32_t bs_byte(uint32_t quad, int32_t at) {
    return (int32_t)((quad >> 8 * at & 255) ^ 128) - 128;
}

/* Returns `sum` plus four weights times their pixels. Without `has_odd`, taps 2 and 4 are left out. */
BS_INLINE int32_t bs_dot(uint32_t quad, const bs_taps *four, int has_odd, int32_t sum) {
#ifdef BS_SIMD32
    uint64_t all = has_odd ? *(const volatile uint64_t *)&four->all : four->all; /* One load. */
    sum = __smlad(__sxtb16((int32_t)quad), (int32_t)(uint32_t)all, sum);
    return has_odd ? __smlad(__sxtb16((int32_t)(quad >> 8)), (int32_t)(all >> 32), sum) : sum;
#else
    sum += bs_byte(quad, 0) * four->taps[0] + bs_byte(quad, 2) * four->taps[1];
    return has_odd ? sum + bs_byte(quad, 1) * four->taps[2] + bs_byte(quad, 3) * four->taps[3] : sum;
#endif
}

/* Writes the sums of 1 or 4 `pixels` of output row y, from x on, to `sums`, as [pixel][filter].
 * `patches` is scratch for [channel][four taps][pixel]. */
BS_INLINE void bs_pixels(const bs_conv *conv, const void *weights, int form, int pixels,
                         bs_levels levels, const uint8_t *image, int32_t y, int32_t x, float *sums,
                         bs_taps *patches) {
    int32_t taps = conv->rows * conv->columns, quads = (taps + 3) / 4, channels = conv->channels;
    int32_t weight = 0, row, column, tap, channel, filter;
    int pixel, is_inside = 1;
    memset(patches, 0, (size_t)(channels * quads * pixels) * sizeof *patches);
    for (tap = row = 0; row < conv->rows; row++) {
        int32_t in_row = bs_tap_row(conv, y, row);
        for (column = 0; column < conv->columns; column++, tap++) {
            int32_t place = (tap >> 1 & 1) + (tap & 1) * 2;
            for (pixel = 0; pixel < pixels; pixel++) {
                int32_t in_column = bs_tap_column(conv, x + pixel, column);
                int32_t first = (in_row * conv->width + in_column) * channels;
                is_inside &= in_row >= 0 && in_column >= 0;
                if (in_row < 0 || in_column < 0) continue;
                BS_UNROLL
                for (channel = 0; channel < channels; channel++)
                    patches[(channel * quads + tap / 4) * pixels + pixel].taps[place] =
                        image[first + channel];
            }
        }
    }
    for (filter = 0; filter < conv->filters; filter++) {
        const bs_taps *values = patches;
        float own[4];
        BS_UNROLL
        for (pixel = 0; pixel < pixels; pixel++) own[pixel] = -levels.totals[filter];
        for (channel = 0; channel < channels; channel++) {
            int32_t whole[4] = {0, 0, 0, 0}, quad;
            BS_UNROLL
            for (quad = 0; quad < quads; quad++, values += pixels) {
                uint32_t four = bs_quad(weights, form, weight++);
                BS_UNROLL
                for (pixel = 0; pixel < pixels; pixel++) {
                    whole[pixel] = bs_dot(four, values + pixel, 4 * quad + 1 < taps, whole[pixel]);
                    BS_IN_ORDER(whole[pixel]);
                }
            }
            BS_UNROLL
            for (pixel = 0; pixel < pixels; pixel++)
                own[pixel] = BS_TIMES_PLUS((float)whole[pixel], levels.scales[channel], own[pixel]);
        }
        BS_UNROLL
        for (pixel = 0; pixel < pixels; pixel++) sums[pixel * conv->filters + filter] = own[pixel];
    }
    for (pixel = 0; !is_inside && levels.shares && pixel < pixels; pixel++)
        for (tap = row = 0; row < conv->rows; row++)
            for (column = 0; column < conv->columns; column++, tap++)
                if (bs_tap_row(conv, y, row) < 0 || bs_tap_column(conv, x + pixel, column) < 0)
                    for (filter = 0; filter < conv->filters; filter++)
                        sums[pixel * conv->filters + filter] += levels.shares[tap * conv->filters + filter];
}
