/* Gathers `count` values of a rearranged input, from number `first` on. A value's number is read as
 * digits in `bases`, the lowest first. Each digit has a table, and the tables' entries add up to
 * where the value lies. A negative entry makes it 0. */

BS_KERNEL void bs_gather(bs_rows in, int32_t row_size, const int32_t *bases, int32_t digits,
                         const int32_t *tables, int32_t first, int32_t count, bs_sum *values) {
    int32_t at, digit;
    for (at = 0; at < count; at++) {
        const int32_t *table = tables;
        int32_t rest = first + at, place = 0;
        for (digit = 0; digit < digits && place >= 0; table += bases[digit++]) {
            int32_t entry = table[rest % bases[digit]];
            place = entry < 0 ? -1 : place + entry;
            rest /= bases[digit];
        }
        values[at] = place < 0 ? 0 : ((const bs_value *)bs_row(in, place / row_size))[place % row_size];
    }
}
