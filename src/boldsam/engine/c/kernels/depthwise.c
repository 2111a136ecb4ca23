/* Computes a depthwise convolution, with one filter for each channel. Weights are [channel][tap]. */

/* Writes each channel's sums for `count` pixels of output row y, from x on, to `sums`. */
BS_INLINE void bs_depthwise(const bs_conv *conv, const void *weights, int form, bs_rows in,
                            int32_t y, int32_t x, int32_t count, bs_sum *sums, int32_t pitch) {
    int32_t taps = conv->rows * conv->columns, step = conv->column_stride * conv->pixel_step;
    int32_t row, column, channel, at;
    for (channel = 0; channel < conv->channels; channel++)
        for (at = 0; at < count; at++) sums[channel * pitch + at] = 0;
    for (row = 0; row < conv->rows; row++)
        for (column = 0; column < conv->columns; column++) {
            int32_t in_row = bs_tap_row(conv, y, row), first = 0, end = count;
            const bs_value *start;
            while (first < end && bs_tap_column(conv, x + first, column) < 0) first++;
            while (first < end && bs_tap_column(conv, x + end - 1, column) < 0) end--;
            if (in_row < 0 || first == end) continue;
            start = (const bs_value *)bs_row(in, in_row);
            start += bs_tap_column(conv, x + first, column) * conv->pixel_step;
            for (channel = 0; channel < conv->channels; channel++) {
                const bs_value *own = start + channel * conv->channel_step;
                bs_sum weight = bs_weight(weights, form, channel * taps + row * conv->columns + column);
                bs_sum *out = sums + channel * pitch + first;
                for (at = 0; at < end - first; at++)
                    out[at] = BS_TIMES_PLUS(weight, own[at * step], out[at]);
            }
        }
}
