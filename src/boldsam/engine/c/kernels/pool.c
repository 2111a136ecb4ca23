/* Computes one pixel of a max, mean or sum pool into `sums`. `rows` and `columns` each point at the
 * start and the stop of its window. */

enum { BS_MAX, BS_MEAN, BS_SUM };

/* Pools `count` channels from `first` on, at most 8. */
BS_INLINE void bs_pooled(int kind, bs_rows in, int32_t channels, const int32_t *rows,
                         const int32_t *columns, int32_t first, int count, float *sums) {
    float own[8], area = (float)((rows[1] - rows[0]) * (columns[1] - columns[0]));
    int32_t row, column;
    int at;
    BS_UNROLL
    for (at = 0; at < count; at++) own[at] = kind == BS_MAX ? -INFINITY : 0;
    for (row = rows[0]; row < rows[1]; row++)
        for (column = columns[0]; column < columns[1]; column++) {
            const float *x = (const float *)bs_row(in, row) + column * channels + first;
            BS_UNROLL
            for (at = 0; at < count; at++)
                own[at] = kind != BS_MAX ? own[at] + x[at] : x[at] <= own[at] ? own[at] : x[at];
        }
    BS_UNROLL
    for (at = 0; at < count; at++) sums[first + at] = kind == BS_MEAN ? own[at] / area : own[at];
}

BS_INLINE void bs_pool(int kind, bs_rows in, int32_t channels, const int32_t *rows,
                       const int32_t *columns, float *sums) {
    int32_t first;
    for (first = 0; first + 8 <= channels; first += 8)
        bs_pooled(kind, in, channels, rows, columns, first, 8, sums);
    for (; first < channels; first++) bs_pooled(kind, in, channels, rows, columns, first, 1, sums);
}
