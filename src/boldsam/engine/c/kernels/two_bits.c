/* Computes a convolution of levels of two bits (-3, -1, 1 or 3) with the weights of binary.c.
 *
 * A level is 2 m - 1, where m is -1, 0, 1 or 2. So the sum of level times weight is twice that of m
 * times weight, less the sum of all weights. The inputs whose m is 2, -1 and 1 have a list each, and
 * the rest need no work. One set of digits counts all three lists, and loads no weight twice. */

#define BS_LOAD 190 /* If the sizes of the listed m add up to no more, 32 further inputs fit. */

typedef struct {
    bs_index *start[3], *end[3];
} bs_lists;

/* Adds to each filter's count the m of the listed inputs whose weight is +1, and twice `offset`,
 * which keeps a count from falling below 0. */
BS_INLINE void bs_count_levels(const void *weights, int is_half, const bs_lists *lists,
                               uint32_t offset, int32_t *counts) {
    uint32_t d[8], carry;
    int32_t at, which;
    BS_UNROLL
    for (at = 0; at < 8; at++) d[at] = 0 - (offset >> at & 1);
    for (which = 0;; which++) {
        const bs_index *list = lists->start[which], *end = lists->end[which];
        while (list != end) {
            if (end - list >= 8) {
                carry = bs_add_pair(bs_eight(weights, is_half, list, d, d + 1), d + 2);
                list += 8;
            } else {
                if (end - list >= 2) {
                    carry = bs_add_pair(bs_two(weights, is_half, list), d);
                    list += 2;
                } else {
                    carry = bs_listed(weights, is_half, *list++);
                    BS_ADD2(carry, d[0]);
                }
                BS_ADD2(carry, d[1]);
                BS_ADD2(carry, d[2]);
            }
            BS_ADD2(carry, d[3]);
            BS_ADD2(carry, d[4]);
            BS_ADD2(carry, d[5]);
            BS_ADD2(carry, d[6]);
            d[7] ^= carry;
        }
        if (which == 2) break;
        /* The first list counts double. The second is added to the complement, which subtracts it. */
        BS_UNROLL
        for (at = 7; at >= 0; at--) d[at] = ~(which ? d[at] : at ? d[at - 1] : 0);
    }
    /* Transposes the bits, so that byte b of word w is the count of filter 8 b + w. */
    BS_UNROLL
    for (at = 0; at < 8; at += 2) BS_SWAP(d[at], d[at + 1], 1, 0x55555555u);
    BS_UNROLL
    for (at = 0; at < 4; at++) BS_SWAP(d[at + (at & 2)], d[at + (at & 2) + 2], 2, 0x33333333u);
    BS_UNROLL
    for (at = 0; at < 4; at++) BS_SWAP(d[at], d[at + 4], 4, 0x0F0F0F0Fu);
    BS_UNROLL
    for (at = 0; at < 8; at++) {
        counts[at] += (int32_t)(d[at] & 255);
        counts[at + 8] += (int32_t)(d[at] >> 8 & 255);
        if (is_half) continue;
        counts[at + 16] += (int32_t)(d[at] >> 16 & 255);
        counts[at + 24] += (int32_t)(d[at] >> 24);
    }
}

BS_KERNEL void bs_level_words(const uint32_t *weights, const bs_lists *lists, uint32_t offset,
                              int32_t *counts) {
    bs_count_levels(weights, 0, lists, offset, counts);
}

BS_KERNEL void bs_level_halves(const uint16_t *weights, const bs_lists *lists, uint32_t offset,
                               int32_t *counts) {
    bs_count_levels(weights, 1, lists, offset, counts);
}

/* Counts the lists for all filters of a group, and empties them. Returns by how much four times a
 * count has grown beyond twice the sum of m times weight. */
BS_KERNEL int32_t bs_level_group(const bs_conv *conv, bs_signs weights, int32_t group,
                                 bs_lists *lists, int32_t *counts) {
    int32_t filters = conv->filters / conv->groups, words = (filters + 15) / 32, sizes[3], at;
    int32_t depth = conv->rows * conv->columns * (conv->channels / conv->groups), offset;
    for (at = 0; at < 3; at++) sizes[at] = (int32_t)(lists->end[at] - lists->start[at]);
    offset = (sizes[1] + 1) / 2;
    for (at = 0; at < words; at++)
        bs_level_words(weights.words + (group * words + at) * depth, lists, (uint32_t)offset,
                       counts + 32 * at);
    if (32 * words < filters)
        bs_level_halves(weights.halves + group * depth, lists, (uint32_t)offset, counts + 32 * words);
    for (at = 0; at < 3; at++) lists->end[at] = lists->start[at];
    return 8 * offset + 2 * (2 * sizes[0] - sizes[1] + sizes[2]);
}

/* Writes each filter's sum for output pixel (y, x) to `sums`. A level is twice its sign in `highs`,
 * plus its sign in `lows`. `list` holds three lists of `room` entries. */
BS_KERNEL void bs_two_bits(const bs_conv *conv, bs_signs weights, bs_total *totals, bs_rows highs,
                           bs_rows lows, int32_t y, int32_t x, int32_t *sums, bs_index *list,
                           int32_t room) {
    int32_t channels = conv->channels / conv->groups, words = (channels + 31) / 32;
    int32_t filters = conv->filters / conv->groups, group, row, column, at;
    int32_t top = 0, bottom = conv->rows, left = 0, right = conv->columns;
    bs_lists lists;
    for (at = 0; at < 3; at++) lists.start[at] = lists.end[at] = list + at * room;
    while (top < bottom && bs_tap_row(conv, y, top) < 0) top++;
    while (top < bottom && bs_tap_row(conv, y, bottom - 1) < 0) bottom--;
    while (left < right && bs_tap_column(conv, x, left) < 0) left++;
    while (left < right && bs_tap_column(conv, x, right - 1) < 0) right--;
    for (group = 0; group < conv->groups; group++, totals += filters, sums += filters) {
        const bs_total *all = bs_corner(conv, totals, bottom, right);
        int32_t excess = 0;
        memset(sums, 0, (size_t)(filters + 32) * sizeof *sums);
        for (row = top; row < bottom; row++)
            for (column = left; column < right; column++) {
                int32_t start = (bs_tap_column(conv, x, column) * conv->groups + group) * words;
                const uint32_t *high = (const uint32_t *)bs_row(highs, bs_tap_row(conv, y, row));
                const uint32_t *low = (const uint32_t *)bs_row(lows, bs_tap_row(conv, y, row));
                for (at = 0; at < channels; at += 32, start++) {
                    int32_t first = (row * conv->columns + column) * channels + at;
                    uint32_t used = channels - at < 32 ? (1u << (channels - at)) - 1 : 0xFFFFFFFFu;
                    if (2 * (lists.end[0] - list) + (lists.end[1] - lists.start[1]) +
                            (lists.end[2] - lists.start[2]) > BS_LOAD)
                        excess += bs_level_group(conv, weights, group, &lists, sums);
                    lists.end[0] = bs_list_bits(lists.end[0], high[start] & low[start], first);
                    lists.end[1] = bs_list_bits(lists.end[1], used & ~(high[start] | low[start]), first);
                    lists.end[2] = bs_list_bits(lists.end[2], high[start] & ~low[start], first);
                }
            }
        excess += bs_level_group(conv, weights, group, &lists, sums);
        for (at = 0; at < filters; at++) sums[at] = 4 * sums[at] - excess - all[at];
        if (top || left) {
            const bs_total *above = bs_corner(conv, totals, top, right);
            const bs_total *beside = bs_corner(conv, totals, bottom, left);
            const bs_total *both = bs_corner(conv, totals, top, left);
            for (at = 0; at < filters; at++) sums[at] += above[at] + beside[at] - both[at];
        }
    }
}
