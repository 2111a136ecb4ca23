/* One pixel of a pool. `rows` and `columns` each point at a start and a stop. */

enum { BS_MAX, BS_MEAN, BS_SUM };

BS_INLINE void bs_pool(int kind, bs_rows in, int32_t channels, const int32_t *rows,
                       const int32_t *columns, float *sums) {
    float area = (float)((rows[1] - rows[0]) * (columns[1] - columns[0]));
    int32_t row, column, at;
    for (row = rows[0]; row < rows[1]; row++)
        for (column = columns[0]; column < columns[1]; column++) {
            const float *own = (const float *)bs_row(in, row) + column * channels;
            if (row == rows[0] && column == columns[0])
                memcpy(sums, own, (size_t)channels * sizeof *sums);
            else if (kind == BS_MAX)
                for (at = 0; at < channels; at++) sums[at] = own[at] <= sums[at] ? sums[at] : own[at];
            else
                for (at = 0; at < channels; at++) sums[at] += own[at];
        }
    for (at = 0; kind == BS_MEAN && at < channels; at++) sums[at] /= area;
}
