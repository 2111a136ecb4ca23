/* Computes one pixel of a max, mean or sum pool into `sums`. `rows` and `columns` each point at the
 * start and the stop of its window, and the steps lead to the next pixel's and channel's input. */

enum { BS_MAX, BS_MEAN, BS_SUM };

BS_INLINE bs_sum bs_larger(bs_sum a, bs_sum b) { return b <= a ? a : b; }

BS_INLINE void bs_pool(int kind, bs_rows in, int32_t channels, int32_t pixel_step,
                       int32_t channel_step, const bs_size *rows, const bs_size *columns,
                       bs_sum *sums, int32_t pitch) {
    const int32_t area = (int32_t)(rows[1] - rows[0]) * (columns[1] - columns[0]);
    int32_t channel, row, column;
    for (channel = 0; channel < channels; channel++) {
        bs_sum own = kind == BS_MAX ? BS_LEAST : 0;
        for (row = rows[0]; row < rows[1]; row++) {
            const bs_value *x = (const bs_value *)bs_row(in, row) + channel * channel_step;
            for (column = columns[0]; column < columns[1]; column++)
                own = kind == BS_MAX ? bs_larger(own, x[column * pixel_step])
                                     : own + x[column * pixel_step];
        }
        sums[channel * pitch] = kind == BS_MEAN ? bs_mean(own, area) : own;
    }
}
