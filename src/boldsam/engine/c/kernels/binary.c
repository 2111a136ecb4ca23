/* Computes a convolution of signs with weights of +1 and -1, and needs no popcount instruction.
 *
 * The sum of sign times weight is twice the sum of the weights whose sign is +1, less the sum of
 * all weights. The signs of -1 give it just as well, so only the inputs with the rarer sign need any
 * work, and the pixel before says which that is. They are listed once for a pixel, and all filters
 * share the list. A word holds one input's weight for 32 filters, and carry-save adders count all
 * 32 at once, in a word for each binary digit.
 *
 * A row of inputs is [32 channels][x], in words with the first channel on top, and a set bit is -1, as
 * are those to spare. Weights are [group][32 filters][tap][channel]. If at most 16 filters are left
 * at a group's end, they have half-words of their own, [group][tap][channel]. */

#define BS_LISTED 240 /* The most inputs that are counted at a time, so that a count fits a byte. */

typedef struct {
    const uint32_t *words;
    const uint16_t *halves;
} bs_signs;

BS_INLINE bs_signs bs_signs_at(const uint32_t *words, const uint16_t *halves) {
    bs_signs signs;
    signs.words = words;
    signs.halves = halves;
    return signs;
}

/* Two words of one binary digit, held as one of them and the bits where they differ. In this form two
 * full adders in a row, bs_add_first and bs_add_second, take 8 operations, not 10. Together they add
 * four words to `sum`, and return a pair of carries. */
typedef struct {
    uint32_t one, odd;
} bs_pair;

BS_INLINE uint32_t bs_add_first(bs_pair words, uint32_t *sum) {
    uint32_t early = (words.one ^ *sum) | words.odd, own = *sum ^ words.odd;
    BS_IN_ORDER(early);
    BS_IN_ORDER(own);
    *sum = own;
    return early;
}

BS_INLINE bs_pair bs_add_second(uint32_t early, bs_pair words, uint32_t *sum) {
    uint32_t one = early ^ *sum, odd = early ^ ((words.one ^ *sum) & ~words.odd);
    uint32_t own = *sum ^ words.odd;
    bs_pair carries;
    BS_IN_ORDER(one);
    BS_IN_ORDER(odd);
    BS_IN_ORDER(own);
    *sum = own, carries.one = one, carries.odd = odd;
    return carries;
}

/* Adds a pair of words to `sum`, and returns the carries: one full adder. */
BS_INLINE uint32_t bs_add_pair(bs_pair words, uint32_t *sum) {
    uint32_t carry = words.one ^ ((words.one ^ *sum) & words.odd);
    *sum ^= words.odd;
    return carry;
}

#define BS_ADD2(carry, sum)          \
    do {                             \
        uint32_t both = carry & sum; \
        sum ^= carry;                \
        carry = both;                \
    } while (0)

#define BS_SWAP(a, b, shift, mask)                  \
    do {                                            \
        uint32_t moved = ((a >> shift) ^ b) & mask; \
        b ^= moved;                                 \
        a ^= moved << shift;                        \
    } while (0)

BS_INLINE uint32_t bs_listed(const void *weights, int is_half, bs_index at) {
    return is_half ? ((const uint16_t *)weights)[at] : ((const uint32_t *)weights)[at];
}

/* Returns the weights of two listed inputs as a pair. bs_four and bs_eight add those of so many to
 * the low digits d0 and d1, and return the carries. */
BS_INLINE bs_pair bs_two(const void *weights, int is_half, const bs_index *list) {
    bs_pair words;
    words.one = bs_listed(weights, is_half, list[0]);
    words.odd = words.one ^ bs_listed(weights, is_half, list[1]);
    return words;
}

BS_INLINE bs_pair bs_four(const void *weights, int is_half, const bs_index *list, uint32_t *d0) {
    uint32_t early = bs_add_first(bs_two(weights, is_half, list), d0);
    return bs_add_second(early, bs_two(weights, is_half, list + 2), d0);
}

BS_INLINE bs_pair bs_eight(const void *weights, int is_half, const bs_index *list, uint32_t *d0,
                           uint32_t *d1) {
    uint32_t early = bs_add_first(bs_four(weights, is_half, list, d0), d1);
    return bs_add_second(early, bs_four(weights, is_half, list + 4, d0), d1);
}

/* Adds to each filter's count the listed weights that are +1. */
BS_INLINE void bs_count(const void *weights, int is_half, const bs_index *list, int32_t listed,
                        int32_t *counts) {
    uint32_t d0 = 0, d1 = 0, d2 = 0, d3 = 0, d4 = 0, d5 = 0, d6 = 0, d7 = 0, carry;
    const bs_index *whole = list + (listed & ~15), *end = list + listed;
    for (; list != whole; list += 16) {
        uint32_t early = bs_add_first(bs_eight(weights, is_half, list, &d0, &d1), &d2);
        bs_pair fours = bs_eight(weights, is_half, list + 8, &d0, &d1);
        carry = bs_add_pair(bs_add_second(early, fours, &d2), &d3);
        BS_ADD2(carry, d4);
        BS_ADD2(carry, d5);
        BS_ADD2(carry, d6);
        d7 ^= carry;
    }
    while (list < end) {
        if (end - list >= 4) {
            carry = bs_add_pair(bs_four(weights, is_half, list, &d0), &d1);
            list += 4;
        } else {
            carry = bs_listed(weights, is_half, *list++);
            BS_ADD2(carry, d0);
            BS_ADD2(carry, d1);
        }
        BS_ADD2(carry, d2);
        BS_ADD2(carry, d3);
        BS_ADD2(carry, d4);
        BS_ADD2(carry, d5);
        BS_ADD2(carry, d6);
        d7 ^= carry;
    }
    /* Transposes the bits, so that byte b of word w is the count of filter 8 b + w. */
    BS_SWAP(d0, d1, 1, 0x55555555u);
    BS_SWAP(d2, d3, 1, 0x55555555u);
    BS_SWAP(d4, d5, 1, 0x55555555u);
    BS_SWAP(d6, d7, 1, 0x55555555u);
    BS_SWAP(d0, d2, 2, 0x33333333u);
    BS_SWAP(d1, d3, 2, 0x33333333u);
    BS_SWAP(d4, d6, 2, 0x33333333u);
    BS_SWAP(d5, d7, 2, 0x33333333u);
    BS_SWAP(d0, d4, 4, 0x0F0F0F0Fu);
    BS_SWAP(d1, d5, 4, 0x0F0F0F0Fu);
    BS_SWAP(d2, d6, 4, 0x0F0F0F0Fu);
    BS_SWAP(d3, d7, 4, 0x0F0F0F0Fu);
#define BS_ADD_COUNTS(at)                                        \
    counts[at] += (int32_t)(d##at & 255);                        \
    counts[at + 8] += (int32_t)(d##at >> 8 & 255);               \
    if (!is_half) counts[at + 16] += (int32_t)(d##at >> 16 & 255); \
    if (!is_half) counts[at + 24] += (int32_t)(d##at >> 24);
    BS_EIGHT(BS_ADD_COUNTS)
}

/* Sets so many counts to 0, and up to 7 more. */
BS_INLINE void bs_clear(int32_t *counts, int32_t count) {
    const int32_t *end = counts + count;
    for (; counts < end; counts += 8) {
#define BS_CLEAR(at) counts[at] = 0;
        BS_EIGHT(BS_CLEAR)
        BS_IN_ORDER(counts);
    }
}

BS_KERNEL void bs_count_words(const uint32_t *weights, const bs_index *list, int32_t listed,
                              int32_t *counts) {
    bs_count(weights, 0, list, listed, counts);
}

BS_KERNEL void bs_count_halves(const uint16_t *weights, const bs_index *list, int32_t listed,
                               int32_t *counts) {
    bs_count(weights, 1, list, listed, counts);
}

/* Does bs_count for all filters of a group. `counts` has room for 24 beyond the last filter, where
 * the weights are 0 and add nothing. */
BS_KERNEL void bs_count_group(const bs_conv *conv, bs_signs weights, int32_t group,
                              const bs_index *list, int32_t listed, int32_t *counts) {
    int32_t filters = conv->filters / conv->groups, words = (filters + 15) / 32, word;
    int32_t depth = (int32_t)conv->rows * conv->columns * (conv->channels / conv->groups);
    counts += group * filters;
    for (word = 0; word < words; word++)
        bs_count_words(weights.words + (group * words + word) * depth, list, listed,
                       counts + 32 * word);
    if (32 * words < filters)
        bs_count_halves(weights.halves + group * depth, list, listed, counts + 32 * words);
}

/* Returns each filter's sum of the weights in the first `rows` and `columns` of taps. `totals` is
 * [taps + 1][filters]. */
BS_INLINE bs_total *bs_corner(const bs_conv *conv, bs_total *totals, int32_t rows, int32_t columns) {
    return rows && columns ? totals + ((rows - 1) * conv->columns + columns) * conv->filters : totals;
}

/* Fills `totals` with the sums of weights that bs_corner reads. `counts` and `list` are scratch. */
BS_KERNEL void bs_binary_totals(const bs_conv *conv, bs_signs weights, bs_total *totals,
                                int32_t *counts, bs_index *list) {
    int32_t channels = conv->channels / conv->groups, filters = conv->filters;
    int32_t row, column, group, at, listed, first = 0;
    memset(totals, 0, (size_t)filters * sizeof *totals);
    for (row = 1; row <= conv->rows; row++) {
        bs_clear(counts, filters + 16);
        for (column = 1; column <= conv->columns; column++) {
            const bs_total *above = bs_corner(conv, totals, row - 1, column);
            bs_total *own = bs_corner(conv, totals, row, column);
            for (at = 0; at < channels; at += listed) {
                for (listed = 0; listed < BS_LISTED && at + listed < channels; listed++)
                    list[listed] = (bs_index)first++;
                for (group = 0; group < conv->groups; group++)
                    bs_count_group(conv, weights, group, list, listed, counts);
            }
            for (at = 0; at < filters; at++)
                own[at] = (bs_total)(above[at] + 2 * counts[at] - column * channels);
        }
    }
}

/* Appends `first` plus each set bit's place from the top to a list, and returns its new end. It may
 * write one entry beyond that. */
BS_INLINE bs_index *bs_list_bits(bs_index *end, uint32_t bits, int32_t first) {
#if defined(__GNUC__) && (defined(__ARM_FEATURE_CLZ) || defined(__riscv_zbb))
    if (!bits) return end;
    do {
        int above = __builtin_clz(bits);
        *end++ = (bs_index)(first + above);
        bits ^= 0x80000000u >> above;
    } while (bits);
#else
    for (; bits; bits <<= 1, first++) {
        *end = (bs_index)first;
        end += bits >> 31;
    }
#endif
    return end;
}

/* Writes each filter's sum for output pixel (y, x) to `sums`. `counts` is scratch for 24 more than
 * the filters, and `list` for BS_LISTED + 33 entries. `rarer` is the sign to list, 1 or -1. */
BS_KERNEL void bs_binary(const bs_conv *conv, bs_signs weights, bs_total *totals, bs_rows in,
                         int32_t y, int32_t x, bs_sum *sums, int32_t pitch, int32_t *counts,
                         bs_index *list, int32_t *rarer) {
    int32_t channels = conv->channels / conv->groups, words = (channels + 31) / 32;
    int32_t filters = conv->filters / conv->groups, group, row, column, word, at;
    int32_t top = 0, bottom = conv->rows, left = 0, right = conv->columns, width = conv->width;
    const uint32_t used = 0xFFFFFFFFu << (-channels & 31); /* The bits of a pixel's last word. */
    /* Padding adds nothing, so only the taps within these bounds count. */
    while (top < bottom && bs_tap_row(conv, y, top) < 0) top++;
    while (top < bottom && bs_tap_row(conv, y, bottom - 1) < 0) bottom--;
    while (left < right && bs_tap_column(conv, x, left) < 0) left++;
    while (left < right && bs_tap_column(conv, x, right - 1) < 0) right--;
    bs_clear(counts, conv->filters + 16);
    for (group = 0; group < conv->groups; group++, totals += filters, sums += filters * pitch) {
        int32_t *own = counts + group * filters, listed = 0;
        int32_t start = group * words * width + bs_tap_column(conv, x, left);
        const bs_total *all = bs_corner(conv, totals, bottom, right);
        const int32_t sign = *rarer;
        const uint32_t flip = sign > 0 ? 0xFFFFFFFFu : 0;
        bs_index *end = list;
        for (row = top; row < bottom; row++) {
            const uint32_t *bits = (const uint32_t *)bs_row(in, bs_tap_row(conv, y, row));
            int32_t next = start, first = (row * conv->columns + left) * channels;
            for (column = left; column < right; column++) {
                for (word = 0; word < words; word++) {
                    const uint32_t taken = bits[next + word * width] ^ flip;
                    end = bs_list_bits(end, word + 1 < words ? taken : taken & used, first + 32 * word);
                    if (end < list + BS_LISTED) continue;
                    bs_count_group(conv, weights, group, list, BS_LISTED, counts);
                    listed += BS_LISTED;
                    end -= BS_LISTED;
                    memcpy(list, list + BS_LISTED, (size_t)(end - list) * sizeof *list);
                }
                next += conv->column_dilation, first += channels;
            }
        }
        bs_count_group(conv, weights, group, list, (int32_t)(end - list), counts);
        listed = 2 * (listed + (int32_t)(end - list));
        if (listed > (bottom - top) * (right - left) * channels) *rarer = -sign;
        if (top || left) {
            const bs_total *above = bs_corner(conv, totals, top, right);
            const bs_total *beside = bs_corner(conv, totals, bottom, left);
            const bs_total *both = bs_corner(conv, totals, top, left);
            for (at = 0; at < filters; at++)
                sums[at * pitch] =
                    (bs_sum)(sign * (4 * own[at] - listed - all[at] + above[at] + beside[at] - both[at]));
        } else {
            bs_sum *out = sums;
            const int32_t *last = own + filters;
            do *out = (bs_sum)(sign * (4 * *own++ - listed - *all++)), out += pitch;
            while (own != last);
        }
    }
}
