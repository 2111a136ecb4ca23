/* A convolution of signs, with no popcount.
 *
 * The sum of sign times weight is twice the sum of the weights whose sign is +1, less the sum of
 * all weights. So only about half of the inputs need any work. They are listed once for a pixel,
 * and all filters share the list. A word holds one input's weight for 32 filters, and carry-save
 * adders count all 32 at once, in a word for each binary digit.
 *
 * Weights are [group][32 filters][tap][channel]. If at most 16 filters are left at a group's end,
 * they have half-words of their own, [group][tap][channel]. */

#define BS_LISTED 240 /* The most at a time, so that a count fits a byte. */

typedef struct {
    const uint32_t *words;
    const uint16_t *halves;
} bs_signs;

#define BS_ADD3(carry, sum, a, b)                \
    do {                                         \
        uint32_t first = (a), odd = first ^ (b); \
        carry = first ^ ((first ^ sum) & odd);   \
        sum ^= odd;                              \
        BS_IN_ORDER(carry);                      \
        BS_IN_ORDER(sum);                        \
    } while (0)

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

#define BS_LISTED_WORD(at) \
    (is_half ? ((const uint16_t *)weights)[list[at]] : ((const uint32_t *)weights)[list[at]])

#define BS_ADD_FOUR(fours, at)                                             \
    do {                                                                   \
        uint32_t twos, more;                                               \
        BS_ADD3(twos, d0, BS_LISTED_WORD(at), BS_LISTED_WORD(at + 1));     \
        BS_ADD3(more, d0, BS_LISTED_WORD(at + 2), BS_LISTED_WORD(at + 3)); \
        BS_ADD3(fours, d1, twos, more);                                    \
    } while (0)

#define BS_ADD_EIGHT(eights, at)          \
    do {                                  \
        uint32_t fours, others;           \
        BS_ADD_FOUR(fours, at);           \
        BS_ADD_FOUR(others, at + 4);      \
        BS_ADD3(eights, d2, fours, others); \
    } while (0)

/* Adds to each filter's count the listed weights that are +1. */
BS_INLINE void bs_count(const void *weights, int is_half, const bs_index *list, int32_t listed,
                        int32_t *counts) {
    uint32_t d0 = 0, d1 = 0, d2 = 0, d3 = 0, d4 = 0, d5 = 0, d6 = 0, d7 = 0, carry, bytes[8];
    const bs_index *whole = list + (listed & ~15), *end = list + listed;
    int32_t at;
    for (; list != whole; list += 16) {
        uint32_t eights, further;
        BS_ADD_EIGHT(eights, 0);
        BS_ADD_EIGHT(further, 8);
        BS_ADD3(carry, d3, eights, further);
        BS_ADD2(carry, d4);
        BS_ADD2(carry, d5);
        BS_ADD2(carry, d6);
        d7 ^= carry;
    }
    while (list < end) {
        if (end - list >= 4) {
            BS_ADD_FOUR(carry, 0);
            list += 4;
        } else {
            carry = BS_LISTED_WORD(0);
            list++;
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
    /* Turned over, byte b of word w is the count of filter 8 b + w. */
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
    bytes[0] = d0, bytes[1] = d1, bytes[2] = d2, bytes[3] = d3;
    bytes[4] = d4, bytes[5] = d5, bytes[6] = d6, bytes[7] = d7;
    BS_UNROLL
    for (at = 0; at < 8; at++) {
        counts[at] += (int32_t)(bytes[at] & 255);
        counts[at + 8] += (int32_t)(bytes[at] >> 8 & 255);
        if (is_half) continue;
        counts[at + 16] += (int32_t)(bytes[at] >> 16 & 255);
        counts[at + 24] += (int32_t)(bytes[at] >> 24);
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

/* `counts` has room for 32 beyond the last filter. Weights there are 0, and add nothing. */
BS_KERNEL void bs_count_group(const bs_conv *conv, bs_signs weights, int32_t group,
                              const bs_index *list, int32_t listed, int32_t *counts) {
    int32_t filters = conv->filters / conv->groups, words = (filters + 15) / 32, word;
    int32_t depth = conv->rows * conv->columns * (conv->channels / conv->groups);
    counts += group * filters;
    for (word = 0; word < words; word++)
        bs_count_words(weights.words + (group * words + word) * depth, list, listed,
                       counts + 32 * word);
    if (32 * words < filters)
        bs_count_halves(weights.halves + group * depth, list, listed, counts + 32 * words);
}

/* Fills `totals`, [taps + 1][filters], with the sum of each tap's weights, and then of all. */
BS_KERNEL void bs_binary_totals(const bs_conv *conv, bs_signs weights, bs_total *totals,
                                int32_t *counts, bs_index *list) {
    int32_t taps = conv->rows * conv->columns, channels = conv->channels / conv->groups;
    int32_t filters = conv->filters, tap, group, at, listed;
    bs_total *all = totals + taps * filters;
    memset(all, 0, (size_t)filters * sizeof *all);
    for (tap = 0; tap < taps; tap++, totals += filters) {
        memset(counts, 0, (size_t)(filters + 32) * sizeof *counts);
        for (at = 0; at < channels;) {
            for (listed = 0; listed < BS_LISTED && at < channels; listed++, at++)
                list[listed] = (bs_index)(tap * channels + at);
            for (group = 0; group < conv->groups; group++)
                bs_count_group(conv, weights, group, list, listed, counts);
        }
        for (at = 0; at < filters; at++) {
            totals[at] = (bs_total)(2 * counts[at] - channels);
            all[at] = (bs_total)(all[at] + totals[at]);
        }
    }
}

/* Appends `first` plus the place of each set bit. It writes one entry beyond the last. */
BS_INLINE bs_index *bs_list_bits(bs_index *end, uint32_t bits, int32_t first) {
#if defined(__GNUC__) && defined(__ARM_FEATURE_CLZ)
    for (; bits; bits &= bits - 1) *end++ = (bs_index)(first + __builtin_ctz(bits));
#else
    for (; bits; bits >>= 1, first++) {
        *end = (bs_index)first;
        end += bits & 1;
    }
#endif
    return end;
}

/* One pixel, into `sums`. `list` has room for BS_LISTED + 33 entries. */
BS_KERNEL void bs_binary(const bs_conv *conv, bs_signs weights, const bs_total *totals, bs_rows in,
                         int32_t y, int32_t x, int32_t *sums, bs_index *list) {
    int32_t channels = conv->channels / conv->groups, words = (channels + 31) / 32;
    int32_t filters = conv->filters / conv->groups, group, row, column, word, at;
    const bs_total *all = totals + conv->rows * conv->columns * conv->filters;
    memset(sums, 0, (size_t)(conv->filters + 32) * sizeof *sums);
    for (group = 0; group < conv->groups; group++) {
        int32_t *own = sums + group * filters, ones = 0;
        bs_index *end = list;
        for (row = 0; row < conv->rows; row++) {
            int32_t in_row = bs_tap_row(conv, y, row);
            for (column = 0; in_row >= 0 && column < conv->columns; column++) {
                int32_t in_column = bs_tap_column(conv, x, column);
                int32_t first = (row * conv->columns + column) * channels;
                const uint32_t *bits = (const uint32_t *)bs_row(in, in_row);
                if (in_column < 0) continue;
                bits += (in_column * conv->groups + group) * words;
                for (word = 0; word < words; word++, first += 32) {
                    end = bs_list_bits(end, bits[word], first);
                    if (end - list < BS_LISTED) continue;
                    bs_count_group(conv, weights, group, list, BS_LISTED, sums);
                    ones += BS_LISTED;
                    end -= BS_LISTED;
                    memcpy(list, list + BS_LISTED, (size_t)(end - list) * sizeof *list);
                }
            }
        }
        bs_count_group(conv, weights, group, list, (int32_t)(end - list), sums);
        ones = 2 * (ones + (int32_t)(end - list));
        for (at = 0; at < filters; at++) own[at] = 4 * own[at] - ones - all[group * filters + at];
    }
    for (row = 0; row < conv->rows; row++) /* Padding adds nothing. */
        for (column = 0; column < conv->columns; column++, totals += conv->filters)
            if (bs_tap_row(conv, y, row) < 0 || bs_tap_column(conv, x, column) < 0)
                for (at = 0; at < conv->filters; at++) sums[at] += totals[at];
}
