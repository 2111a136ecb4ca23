/* The first layer, on raw pixels and in whole numbers, for `pixels` of a row at once: 1 or 4.
 *
 * A standardised pixel is pixel * scale - shift, with a scale and a shift for each channel. So each
 * channel has a sum of its own. Weights are [filter][channel][taps, filled up to fours]. */

#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)
#include <arm_acle.h>
#endif

typedef struct {
    const float *scales;
    const float *totals; /* What the shifts take from each filter, where no tap is padding. */
    const float *shares; /* [tap][filter]: each tap's part of that. */
} bs_levels;

/* Four weights, the first in the lowest byte. */
BS_INLINE uint32_t bs_quad(const void *weights, int form, int32_t at) {
    uint32_t bits;
    if (form == BS_INT8) return ((const uint32_t *)weights)[at];
    bits = (uint32_t)((const uint8_t *)weights)[at >> 1] >> (at & 1) * 4 & 15;
    return ~((bits * 0x00204081u & 0x01010101u) * 0xFEu);
}

BS_INLINE int32_t bs_byte(uint32_t quad, int32_t at) {
    return (int32_t)((quad >> 8 * at & 255) ^ 128) - 128;
}

/* `even` holds the first and the third of four pixels in its halves, and `odd` the others. */
BS_INLINE int32_t bs_dot(uint32_t quad, uint32_t even, uint32_t odd, int has_odd, int32_t sum) {
#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__)
    sum = __smlad(__sxtb16((int32_t)quad), (int32_t)even, sum);
    return has_odd ? __smlad(__sxtb16((int32_t)(quad >> 8)), (int32_t)odd, sum) : sum;
#else
    sum += bs_byte(quad, 0) * (int32_t)(even & 255) + bs_byte(quad, 2) * (int32_t)(even >> 16);
    if (!has_odd) return sum;
    return sum + bs_byte(quad, 1) * (int32_t)(odd & 255) + bs_byte(quad, 3) * (int32_t)(odd >> 16);
#endif
}

/* `sums` is [pixel][filter], and `patches` [channel][four taps][pixel]: even, and above it odd. */
BS_INLINE void bs_pixels(const bs_conv *conv, const void *weights, int form, int pixels,
                         bs_levels levels, const uint8_t *image, int32_t y, int32_t x, float *sums,
                         uint64_t *patches) {
    int32_t taps = conv->rows * conv->columns, quads = (taps + 3) / 4, channels = conv->channels;
    int32_t weight = 0, row, column, tap, channel, filter;
    int pixel, is_inside = 1;
    memset(patches, 0, (size_t)(channels * quads * pixels) * sizeof *patches);
    for (tap = row = 0; row < conv->rows; row++) {
        int32_t in_row = bs_tap_row(conv, y, row);
        for (column = 0; column < conv->columns; column++, tap++) {
            uint64_t unit = (uint64_t)1 << ((tap & 2) * 8 + (tap & 1) * 32);
            for (pixel = 0; pixel < pixels; pixel++) {
                int32_t in_column = bs_tap_column(conv, x + pixel, column);
                int32_t first = (in_row * conv->width + in_column) * channels;
                is_inside &= in_row >= 0 && in_column >= 0;
                if (in_row < 0 || in_column < 0) continue;
                BS_UNROLL
                for (channel = 0; channel < channels; channel++)
                    patches[(channel * quads + tap / 4) * pixels + pixel] += unit * image[first + channel];
            }
        }
    }
    for (filter = 0; filter < conv->filters; filter++) {
        const uint64_t *values = patches;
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
                    uint64_t both = values[pixel];
                    whole[pixel] = bs_dot(four, (uint32_t)both, (uint32_t)(both >> 32),
                                          4 * quad + 1 < taps, whole[pixel]);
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
