/* A stage computes one row of its result at a time. A value's rows lie anywhere in the arena, each
 * for only as long as it is needed, and a table of offsets says where. */

#if defined(__GNUC__)
#define BS_INLINE static inline __attribute__((always_inline))
#define BS_KERNEL static __attribute__((noinline, unused))
#define BS_UNROLL _Pragma("GCC unroll 8")
#else
#define BS_INLINE static inline
#define BS_KERNEL static
#define BS_UNROLL
#endif

/* Makes GCC compute a value where it is written. It would load many words early, and then run out of
 * registers. */
#if defined(__GNUC__) && defined(__arm__)
#define BS_IN_ORDER(value) __asm__ volatile("" : "+r"(value) : : "memory")
#else
#define BS_IN_ORDER(value) (void)0
#endif

#if defined(__ARM_FEATURE_FMA) || defined(FP_FAST_FMAF)
#define BS_TIMES_PLUS(a, b, c) fmaf(a, b, c)
#else
#define BS_TIMES_PLUS(a, b, c) ((a) * (b) + (c))
#endif

/* Where the rows of one value lie: row y starts at base + offsets[y]. */
typedef struct {
    const uint8_t *base;
    const bs_offset *offsets;
} bs_rows;

/* The sizes of a convolution. `height`, `width` and `channels` are the input's, `rows` and `columns`
 * count a filter's taps, and `top` and `left` are the padding before the input. */
typedef struct {
    int32_t height, width, channels, filters, groups;
    int32_t rows, columns, row_stride, column_stride, row_dilation, column_dilation, top, left;
} bs_conv;

enum { BS_FLOATS, BS_INT8, BS_BITS };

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

/* Returns weight number `at` as a float, from an array in one of those three forms. */
BS_INLINE float bs_weight(const void *weights, int form, int32_t at) {
    if (form == BS_FLOATS) return ((const float *)weights)[at];
    if (form == BS_INT8) return (float)((const int8_t *)weights)[at];
    return ((const uint8_t *)weights)[at >> 3] >> (at & 7) & 1 ? 1.0f : -1.0f;
}
