/* Computes a depthwise convolution, with one filter for each channel. Weights are [tap][channel]. */

/* Sums the listed taps for `count` channels from `first` on, at most 8. */
BS_INLINE void bs_channels(const void *weights, int form, const uint8_t *base, const int32_t *taps,
                           const int32_t *end, int32_t first, int count, float *sums) {
    float own[8];
    int at;
    BS_UNROLL
    for (at = 0; at < count; at++) own[at] = 0;
    for (; taps != end; taps += 2) {
        const float *values = (const float *)(const void *)(base + taps[0]) + first;
        BS_UNROLL
        for (at = 0; at < count; at++)
            own[at] = BS_TIMES_PLUS(bs_weight(weights, form, taps[1] + first + at), values[at], own[at]);
    }
    BS_UNROLL
    for (at = 0; at < count; at++) sums[first + at] = own[at];
}

/* Writes each channel's sum for output pixel (y, x) to `sums`. `taps` is scratch for two numbers a
 * tap: where its pixel lies, and where its weights do. */
BS_INLINE void bs_depthwise(const bs_conv *conv, const void *weights, int form, bs_rows in,
                            int32_t y, int32_t x, float *sums, int32_t *taps) {
    int32_t *end = taps, channels = conv->channels, row, column, first;
    for (row = 0; row < conv->rows; row++)
        for (column = 0; column < conv->columns; column++) {
            int32_t in_row = bs_tap_row(conv, y, row), in_column = bs_tap_column(conv, x, column);
            if (in_row < 0 || in_column < 0) continue;
            *end++ = (int32_t)in.offsets[in_row] + 4 * in_column * channels;
            *end++ = (row * conv->columns + column) * channels;
        }
    for (first = 0; first + 8 <= channels; first += 8)
        bs_channels(weights, form, in.base, taps, end, first, 8, sums);
    for (; first < channels; first++) bs_channels(weights, form, in.base, taps, end, first, 1, sums);
}
