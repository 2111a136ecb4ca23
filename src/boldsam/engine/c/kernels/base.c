/* A stage computes one row of its result at a time. A value's rows lie anywhere in the arena, each
 * for only as long as it is needed, and a table of offsets says where.
 *
 * In the arena a row lies channel by channel, so that a channel's constants are read once for all
 * of its pixels. A kernel writes `sums` in the same way, with `pitch` from one channel to the next.
 * The model's input and outputs lie pixel by pixel.
 *
 * A row holds numbers of the type bs_value, and a kernel adds them up as bs_sum. */

#if (defined(__AVR__) && !defined(__AVR_PM_BASE_ADDRESS__) && !defined(__AVR_RODATA_IN_RAM__)) || \
    (defined(__AVR_RODATA_IN_RAM__) && __AVR_RODATA_IN_RAM__) || defined(ESP8266)
#ifndef BOLDSAM_WEIGHTS_IN_RAM
#error "This chip copies all weights to RAM. If they fit, define BOLDSAM_WEIGHTS_IN_RAM."
#endif
#endif

#if defined(__GNUC__)
#define BS_INLINE static inline __attribute__((always_inline, unused))
#define BS_KERNEL static __attribute__((noinline, unused))
#else
#define BS_INLINE static inline
#define BS_KERNEL static
#endif

/* Loops are unrolled by these, since a compiler may not do it: under -Os, or if it is old. */
#define BS_FOUR(DO) DO(0) DO(1) DO(2) DO(3)
#define BS_EIGHT(DO) BS_FOUR(DO) DO(4) DO(5) DO(6) DO(7)

/* Makes GCC compute a value where it is written. It would load many words early, and then run out of
 * registers. */
#if defined(__GNUC__) && (defined(__arm__) || defined(__riscv))
#define BS_IN_ORDER(value) __asm__ volatile("" : "+r"(value) : : "memory")
#else
#define BS_IN_ORDER(value) (void)0
#endif

/* Where the rows of one value lie: row y starts at base + offsets[y]. */
typedef struct {
    const uint8_t *base;
    const bs_offset *offsets;
} bs_rows;

/* The sizes of a convolution. `height`, `width` and `channels` are the input's, `rows` and `columns`
 * count a filter's taps, and `top` and `left` are the padding before the input. The last two lead
 * from an input to the next pixel's and to the next channel's. */
typedef struct {
    bs_size height, width, channels, filters, groups;
    bs_size rows, columns, row_stride, column_stride, row_dilation, column_dilation, top, left;
    bs_size pixel_step, channel_step;
} bs_conv;

typedef union {
    float value;
    uint32_t bits;
} bs_float;

enum { BS_FLOATS, BS_INT8, BS_NIBBLES, BS_BITS };

BS_INLINE bs_rows bs_rows_at(const void *base, const bs_offset *offsets) {
    bs_rows rows;
    rows.base = (const uint8_t *)base;
    rows.offsets = offsets;
    return rows;
}

BS_INLINE const void *bs_row(bs_rows rows, int32_t y) {
    return rows.base + rows.offsets[y];
}

/* Returns the input's row that a tap reads for output row y, or -1 in the padding. */
BS_INLINE int32_t bs_tap_row(const bs_conv *conv, int32_t y, int32_t tap) {
    int32_t row = y * conv->row_stride - conv->top + tap * conv->row_dilation;
    return (uint32_t)row < (uint32_t)conv->height ? row : -1;
}

BS_INLINE int32_t bs_tap_column(const bs_conv *conv, int32_t x, int32_t tap) {
    int32_t column = x * conv->column_stride - conv->left + tap * conv->column_dilation;
    return (uint32_t)column < (uint32_t)conv->width ? column : -1;
}

/* Returns the signed number in the four bits of a word from `place` up. */
BS_INLINE int32_t bs_nibble(uint32_t word, int place) {
    return (int32_t)(word << (28 - place)) >> 28;
}

/* Returns weight number `at`, from an array in one of those four forms. */
BS_INLINE bs_sum bs_weight(const void *weights, int form, int32_t at) {
    const uint8_t *bytes = (const uint8_t *)weights;
    if (form == BS_FLOATS) return ((const bs_sum *)weights)[at];
    if (form == BS_INT8) return (bs_sum)((const int8_t *)weights)[at];
    if (form == BS_NIBBLES) return (bs_sum)bs_nibble(bytes[at >> 1], (int)(at & 1) * 4);
    return bytes[at >> 3] >> (at & 7) & 1 ? (bs_sum)1 : (bs_sum)-1;
}

/* Returns a float's bits. Comparing those takes fewer instructions, above all without an FPU. */
BS_INLINE uint32_t bs_bits(float x) {
    bs_float own;
    own.value = x;
    return own.bits;
}

BS_INLINE int32_t bs_bit_length(uint32_t x) {
    int32_t length = 0, bits;
    for (bits = 16; bits; bits >>= 1)
        if (x >> bits) x >>= bits, length += bits;
    return length + (int32_t)x;
}
