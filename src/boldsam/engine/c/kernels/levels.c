/* Computes a convolution of levels of two bits with weights of +1 and -1, for 4 or 8 pixels at once.
 *
 * An input is a code n from 0 to 3, for the level 3 - 2 n. Times a weight of -1, its code is 3 - n.
 * Four channels can have only 16 patterns of weights, so the sum of their codes under each pattern
 * is worked out once, as a table that all filters share. A word of it has a byte for each of 4 pixels.
 *
 * A row of inputs is [8 channels][x], in 16 bits with the first channel on top. Weights are
 * [filter][tap][8 channels], in a byte with the first channel on top, and a set bit is -1. */

#define BS_OCTETS 10 /* The most bytes of weights that are summed at a time: 80 codes fit a byte. */
#define BS_NOUGHT 32768 /* What stands for a sum of 0. */

/* With Arm's Helium, four filters look their weights up at once. Any that are left go one by one. */
#if defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN)
#include <arm_mve.h>
#define BS_HAS_HELIUM

/* Does as BS_TAKE_CODES for four filters, whose words of sums are `even` and `odd`. */
BS_INLINE void bs_take_vector(uint32x4_t *even, uint32x4_t *odd, uint32x4_t codes) {
    const uint32x4_t lows = vdupq_n_u32(0x00FF00FFu);
    *even = vsubq_u32(*even, vshlq_n_u32(vandq_u32(codes, lows), 1));
    *odd = vsubq_u32(*odd, vshrq_n_u32(vbicq_u32(codes, lows), 7));
}
#endif

/* Something for each of 8 pixels, which Arm loads in one instruction. */
typedef union {
    uint32_t words[2];
    uint64_t all;
} bs_entry;

typedef union {
    uint32_t words[2];
    uint16_t pixels[4];
} bs_sums4;

typedef union {
    uint32_t words[4];
    uint16_t pixels[8];
} bs_sums8;

/* A way to make tables and to look weights up in them, for so many `pixels` and `octets` at a time.
 * An octet's tables start `apart` words before those of the octet before it. */
typedef struct {
    void (*fill)(const uint16_t *in, int32_t width, const int32_t *columns, uint32_t threes,
                 int32_t octets, uint32_t *tables);
    void (*look_up)(const uint8_t *end, int32_t depth, int32_t octets, const uint32_t *tables,
                    void *sums, int32_t filters);
    int16_t pixels, octets, apart;
} bs_method;

/* Fills one word of a table's 16 entries. `codes` has four channels in each byte, and `threes` has a
 * 3 in the byte of each pixel that is no padding. One weight changes from an entry to the next. */
BS_INLINE void bs_table(uint32_t codes, uint32_t threes, uint32_t *table, int stride) {
    uint32_t a = codes & threes, b = codes >> 2 & threes, c = codes >> 4 & threes;
    uint32_t d = codes >> 6 & threes, sum = a + b + c + d;
    a = threes - 2 * a, b = threes - 2 * b, c = threes - 2 * c, d = threes - 2 * d;
    BS_IN_ORDER(a);
    BS_IN_ORDER(b);
    BS_IN_ORDER(c);
#define BS_ENTRY(pattern, change) table[(pattern) * stride] = sum change; BS_IN_ORDER(sum);
    BS_ENTRY(0, += 0) BS_ENTRY(1, += a) BS_ENTRY(3, += b) BS_ENTRY(2, -= a)
    BS_ENTRY(6, += c) BS_ENTRY(7, += a) BS_ENTRY(5, -= b) BS_ENTRY(4, -= a)
    BS_ENTRY(12, += d) BS_ENTRY(13, += a) BS_ENTRY(15, += b) BS_ENTRY(14, -= a)
    BS_ENTRY(10, -= c) BS_ENTRY(11, += a) BS_ENTRY(9, -= b) BS_ENTRY(8, -= a)
}

/* Fills the tables of an octet's low and high four weights, for the 4 pixels at `columns`. Two words
 * of sums come from each word of a table, so its bytes are pixels 0, 2, 1 and 3. */
BS_INLINE void bs_two_tables(const uint16_t *in, const int32_t *columns, uint32_t threes,
                             uint32_t *low, uint32_t *high, int stride) {
    uint32_t even = in[columns[0]] | (uint32_t)in[columns[1]] << 16;
    uint32_t odd = in[columns[2]] | (uint32_t)in[columns[3]] << 16;
    uint32_t swapped = (even >> 8 ^ odd) & 0x00FF00FFu;
    bs_table(even ^ swapped << 8, threes, low, stride);
    bs_table(odd ^ swapped, threes, high, stride);
}

BS_KERNEL void bs_tables(const uint16_t *in, int32_t width, const int32_t *columns, uint32_t threes,
                         int32_t octets, uint32_t *tables) {
    for (;;) {
        bs_two_tables(in, columns, threes, tables, tables + 2, 4 * BS_OCTETS);
        if (!--octets) return;
        in += width, tables -= 4;
    }
}

/* Takes twice the four bytes of `codes` from the sums in two words, from number `at` on. */
#define BS_TAKE_CODES(sums, at, codes)              \
    (sums)->words[at] -= 2 * (codes & 0x00FF00FFu); \
    (sums)->words[at + 1] -= (codes & 0xFF00FF00u) >> 7;

/* Adds table number `at` of an entry to the sums of the first and the second 4 pixels. */
BS_INLINE void bs_add_entry(int is_wide, const uint8_t *entry, int at, uint32_t *sums) {
    uint32_t first = sums[0], second = sums[1];
    BS_IN_ORDER(entry);
#if defined(__GNUC__) && defined(__thumb2__)
    if (is_wide) {
        bs_entry both;
        both.all = ((const volatile bs_entry *)(const void *)entry)[at].all;
        first += both.words[0], second += both.words[1];
    } else
#endif
    {
        first += ((const uint32_t *)(const void *)entry)[2 * at];
        if (is_wide) second += ((const uint32_t *)(const void *)entry)[2 * at + 1];
    }
    BS_IN_ORDER(first);
    if (is_wide) BS_IN_ORDER(second);
    sums[0] = first, sums[1] = second;
}

#define BS_OCTET(left)                                                       \
    left_##left: byte = end[-left];                                          \
    bs_add_entry(is_wide, tables + (byte & 15) * stride, 2 * left - 2, own); \
    bs_add_entry(is_wide, tables + (byte >> 4) * stride, 2 * left - 1, own);
#define BS_CASE(left) case left: goto left_##left;

/* Takes twice the codes that each filter's weights look up from its sums. The first filter's weights
 * are the `octets` bytes before `end`, and the tables of its last byte come first. */
BS_INLINE void bs_look_up(int is_wide, const uint8_t *end, int32_t depth, int32_t octets,
                          const uint8_t *tables, uint8_t *sums, int32_t filters) {
    const int size = is_wide ? sizeof(bs_sums8) : sizeof(bs_sums4);
    const uint8_t *last = sums + filters * size;
    uint32_t stride = 16 * BS_OCTETS;
#ifdef BS_HAS_HELIUM
    const uint32x4_t apart = vmulq_n_u32(vidupq_n_u32(0, 1), (uint32_t)depth);
    for (; filters >= 4; filters -= 4, end += 4 * depth) {
        const uint32_t *table = (const uint32_t *)(const void *)tables;
        const uint8_t *byte = end;
        uint32x4_t first = vdupq_n_u32(0), second = first;
        do {
            const uint32x4_t bytes = vldrbq_gather_offset_u32(--byte, apart);
            const uint32x4_t low = vmulq_n_u32(vandq_u32(bytes, vdupq_n_u32(15)), stride);
            const uint32x4_t high = vmulq_n_u32(vshrq_n_u32(bytes, 4), stride);
            first = vaddq_u32(first, vldrwq_gather_offset_u32(table, low));
            first = vaddq_u32(first, vldrwq_gather_offset_u32(table + 2, high));
            if (is_wide) second = vaddq_u32(second, vldrwq_gather_offset_u32(table + 1, low));
            if (is_wide) second = vaddq_u32(second, vldrwq_gather_offset_u32(table + 3, high));
            table += 4;
        } while (byte != end - octets);
        if (is_wide) {
            uint32x4x4_t own = vld4q_u32((const uint32_t *)(const void *)sums);
            bs_take_vector(own.val + 0, own.val + 1, first);
            bs_take_vector(own.val + 2, own.val + 3, second);
            vst4q_u32((uint32_t *)(void *)sums, own);
        } else {
            uint32x4x2_t own = vld2q_u32((const uint32_t *)(const void *)sums);
            bs_take_vector(own.val + 0, own.val + 1, first);
            vst2q_u32((uint32_t *)(void *)sums, own);
        }
        if ((sums += 4 * size) == last) return;
    }
#endif
    BS_IN_ORDER(stride);
    for (;; end += depth) {
        uint32_t own[2], byte;
        own[0] = own[1] = 0;
        switch (octets) {
            BS_CASE(1) BS_CASE(2) BS_CASE(3) BS_CASE(4) BS_CASE(5)
            BS_CASE(6) BS_CASE(7) BS_CASE(8) BS_CASE(9)
            default: goto left_10;
        }
        BS_OCTET(10) BS_OCTET(9) BS_OCTET(8) BS_OCTET(7) BS_OCTET(6)
        BS_OCTET(5) BS_OCTET(4) BS_OCTET(3) BS_OCTET(2) BS_OCTET(1)
        if (is_wide) {
            BS_TAKE_CODES((bs_sums8 *)(void *)sums, 0, own[0])
            BS_TAKE_CODES((bs_sums8 *)(void *)sums, 2, own[1])
        } else {
            BS_TAKE_CODES((bs_sums4 *)(void *)sums, 0, own[0])
        }
        if ((sums += size) == last) return;
    }
}

BS_KERNEL void bs_look_up4(const uint8_t *end, int32_t depth, int32_t octets, const uint32_t *tables,
                           void *sums, int32_t filters) {
    bs_look_up(0, end, depth, octets, (const uint8_t *)tables, (uint8_t *)sums, filters);
}

BS_KERNEL void bs_look_up8(const uint8_t *end, int32_t depth, int32_t octets, const uint32_t *tables,
                           void *sums, int32_t filters) {
    bs_look_up(1, end, depth, octets, (const uint8_t *)tables, (uint8_t *)sums, filters);
}

/* Finds the columns that a tap reads for 4 pixels from x on, and returns bs_table's `threes`. */
BS_INLINE uint32_t bs_columns(const bs_conv *conv, int32_t x, int32_t tap, int32_t *columns) {
#if defined(__BIG_ENDIAN__) || (defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
    const int flip = 1; /* The high half of a word is the first. */
#else
    const int flip = 0;
#endif
    int32_t column = x * conv->column_stride - conv->left + tap * conv->column_dilation;
    uint32_t threes = 0;
#define BS_COLUMN(pixel)                                                             \
    columns[pixel ^ flip] = 0;                                                       \
    if ((uint32_t)column < (uint32_t)conv->width) {                                  \
        columns[pixel ^ flip] = column;                                              \
        threes |= (uint32_t)3 << (((pixel ^ flip) & 1) * 16 + (pixel >> 1) * 8);     \
    }                                                                                \
    column += conv->column_stride;
    BS_FOUR(BS_COLUMN)
    return threes;
}

/* Writes BS_NOUGHT plus each filter's sums to `sums`, for 4 or 8 pixels of output row y from x on.
 * `tables` is scratch for the method. A filter has at most 10,922 weights. */
BS_KERNEL void bs_levels(const bs_conv *conv, const uint8_t *weights, bs_rows in, int32_t y,
                         int32_t x, const bs_method *method, void *sums, uint32_t *tables) {
    const int32_t pixels = method->pixels;
    int32_t channels = conv->channels / conv->groups, filters = conv->filters / conv->groups;
    int32_t octets = (channels + 7) / 8, depth = octets * conv->rows * conv->columns;
    int32_t top = 0, bottom = conv->rows, columns[4] = {0, 0, 0, 0}, group, tap, word, at;
    uint32_t starts[4];
    while (top < bottom && bs_tap_row(conv, y, top) < 0) top++;
    while (top < bottom && bs_tap_row(conv, y, bottom - 1) < 0) bottom--;
    /* A sum starts as if every code were 0. Padding adds nothing. */
    for (word = 0; word < 4; word += 2) {
        uint32_t even = BS_NOUGHT * (uint32_t)0x10001, odd = even;
        for (tap = 0; tap < conv->columns; tap++) {
            uint32_t threes = bs_columns(conv, x + 2 * word, tap, columns);
            even += (threes & 0x00FF00FFu) * (uint32_t)((bottom - top) * channels);
            odd += (threes >> 8 & 0x00FF00FFu) * (uint32_t)((bottom - top) * channels);
        }
        starts[word] = even, starts[word + 1] = odd;
    }
#define BS_START(word) own[at].words[word] = starts[word];
    if (pixels == 8) {
        bs_sums8 *own = (bs_sums8 *)sums;
        for (at = 0; at < conv->filters; at++) { BS_FOUR(BS_START) }
    } else {
        bs_sums4 *own = (bs_sums4 *)sums;
        for (at = 0; at < conv->filters; at++) { BS_START(0) BS_START(1) }
    }
    for (group = 0; group < conv->groups; group++, weights += filters * depth) {
        int32_t next = top * conv->columns * octets, end = bottom * conv->columns * octets;
        int32_t row = top, octet = 0;
        for (tap = 0; next < end;) {
            int32_t count = end - next < method->octets ? end - next : method->octets, left, run;
            for (left = count; left; left -= run) {
                const uint16_t *own = (const uint16_t *)bs_row(in, bs_tap_row(conv, y, row));
                own += (group * octets + octet) * conv->width;
                run = octets - octet < left ? octets - octet : left;
                for (word = 0; 4 * word < pixels; word++) {
                    uint32_t threes = bs_columns(conv, x + 4 * word, tap, columns);
                    method->fill(own, conv->width, columns, threes, run,
                                 tables + method->apart * (left - 1) + word);
                }
                if ((octet += run) < octets) continue;
                octet = 0;
                if (++tap == conv->columns) tap = 0, row++;
            }
            next += count;
            method->look_up(weights + next, depth, count, tables, sums, filters);
        }
        sums = (uint8_t *)sums + 2 * pixels * filters;
    }
}
