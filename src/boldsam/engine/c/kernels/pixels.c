/* Computes the first convolution on raw pixels, in whole numbers.
 *
 * A standardised pixel is pixel * scale - shift, with a scale and a shift for each channel. So each
 * channel has a sum of its own. Weights are [filter][channel][tap], and as BS_BITS the taps are
 * filled up to fours. */

/* The pixels under four taps, in the order 1, 3, 2, 4, which suits Arm's paired multiplies. */
typedef union {
    uint16_t taps[4];
    uint64_t all;
} bs_taps;

/* What the shifts add to a sum depends on which taps are padding. For output pixel (y, x) it is
 * offsets[filter * cases + rows[y] + columns[x]]. */
typedef struct {
    const float *scales, *offsets;
    const uint16_t *rows, *columns;
    int32_t cases;
} bs_standard;

/* Returns weight number `at`. */
BS_INLINE int32_t bs_whole(const void *weights, int form, int32_t at) {
    if (form == BS_INT8) return ((const int8_t *)weights)[at];
    return (((const uint8_t *)weights)[at >> 3] >> (at & 7) & 1) * 2 - 1;
}

/* Adds weight number `at`, times the tap at `place` of each pixel, to that pixel's sum. */
BS_INLINE void bs_add_tap(const void *weights, int form, int32_t at, const bs_taps *values, int place,
                          int pixels, int32_t *whole) {
    int32_t weight = bs_whole(weights, form, at), sum;
#define BS_ADD_TAP(pixel)                                         \
    if (pixel < pixels) {                                         \
        sum = whole[pixel] + weight * values[pixel].taps[place];  \
        BS_IN_ORDER(sum);                                         \
        whole[pixel] = sum;                                       \
    }
    BS_FOUR(BS_ADD_TAP)
}

/* Does the same for four weights from number `at` on. */
BS_INLINE void bs_add_quad(const void *weights, int form, int32_t at, const bs_taps *values,
                           int pixels, int32_t *whole) {
#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)
    typedef struct __attribute__((packed, may_alias)) { uint32_t bytes; } unaligned;
    const uint8_t *bytes = (const uint8_t *)weights;
    uint32_t quad, even, odd;
    int32_t half;
    uint64_t all;
    if (form == BS_INT8)
        quad = ((const unaligned *)(bytes + at))->bytes;
    else
        quad = ~((((uint32_t)bytes[at >> 3] >> (at & 4) & 15) * 0x00204081u & 0x01010101u) * 0xFEu);
    __asm__("sxtb16 %0, %1" : "=r"(even) : "r"(quad));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(quad));
#define BS_PAIRS(out, a, b, sum) \
    __asm__ volatile("smlad %0, %1, %2, %3" : "=r"(out) : "r"(a), "r"(b), "r"(sum))
#define BS_ADD_QUAD(pixel)                                                                  \
    if (pixel < pixels) {                                                                   \
        all = ((const volatile bs_taps *)values)[pixel].all; /* One load. */                \
        BS_PAIRS(half, even, (uint32_t)all, whole[pixel]);                                  \
        BS_PAIRS(whole[pixel], odd, (uint32_t)(all >> 32), half);                           \
    }
    BS_FOUR(BS_ADD_QUAD)
#else
    bs_add_tap(weights, form, at, values, 0, pixels, whole);
    bs_add_tap(weights, form, at + 1, values, 2, pixels, whole);
    bs_add_tap(weights, form, at + 2, values, 1, pixels, whole);
    bs_add_tap(weights, form, at + 3, values, 3, pixels, whole);
#endif
}

/* Copies the pixels under the taps to `patches`, as [channel][four taps][pixel]. Padding gives 0. */
BS_INLINE void bs_pixel_patches(const bs_conv *conv, const uint8_t *image, int32_t y, int32_t x,
                                int pixels, bs_taps *patches) {
    int32_t quads = ((int32_t)conv->rows * conv->columns + 3) / 4, tap = 0, row, column, channel;
    for (row = 0; row < conv->rows; row++)
        for (column = 0; column < conv->columns; column++, tap++) {
            int32_t in_row = bs_tap_row(conv, y, row), place = (tap >> 1 & 1) + (tap & 1) * 2;
            int32_t left = x * conv->column_stride - conv->left + column;
            int32_t first = (in_row * conv->width + left) * conv->channels;
            uint32_t width = in_row < 0 ? 0 : (uint32_t)conv->width;
            bs_taps *own = patches + tap / 4 * pixels;
            for (channel = 0; channel < conv->channels; channel++, own += quads * pixels) {
#define BS_PATCH(pixel)                                                                          \
    if (pixel < pixels)                                                                          \
        own[pixel].taps[place] = (uint32_t)(left + pixel * conv->column_stride) < width          \
            ? image[first + channel + (int32_t)pixel * conv->column_stride * conv->channels] : 0;
                BS_FOUR(BS_PATCH)
            }
        }
}

/* Writes the sums of 1 or 4 `pixels` of output row y, from x on, to `sums`. */
BS_INLINE void bs_pixels(const bs_conv *conv, const void *weights, int form, int pixels,
                         const bs_standard *standard, const uint8_t *image, int32_t y, int32_t x,
                         float *sums, int32_t pitch, bs_taps *patches) {
    const int32_t taps = (int32_t)conv->rows * conv->columns, rest = taps % 4;
    const float *offsets = standard->offsets + standard->rows[y];
    const uint16_t *cases = standard->columns + x;
    const int is_even = pixels == 1 ||
                        (cases[0] == cases[1] && cases[1] == cases[2] && cases[2] == cases[3]);
    int32_t weight = 0, channel, filter, quad;
    bs_pixel_patches(conv, image, y, x, pixels, patches);
    for (filter = 0; filter < conv->filters; filter++) {
        const bs_taps *values = patches;
        float own[4];
        own[0] = own[1] = own[2] = own[3] = offsets[filter * standard->cases + cases[0]];
#define BS_OFFSET(pixel) if (pixel) own[pixel] = offsets[filter * standard->cases + cases[pixel]];
        if (!is_even) { BS_FOUR(BS_OFFSET) }
        for (channel = 0; channel < conv->channels; channel++) {
            const float scale = standard->scales[channel];
            int32_t whole[4];
            whole[0] = whole[1] = whole[2] = whole[3] = 0;
            for (quad = 0; quad < taps / 8; quad++, weight += 8, values += 2 * pixels) {
                bs_add_quad(weights, form, weight, values, pixels, whole);
                bs_add_quad(weights, form, weight + 4, values + pixels, pixels, whole);
            }
            if (taps & 4) {
                bs_add_quad(weights, form, weight, values, pixels, whole);
                weight += 4, values += pixels;
            }
            if (rest > 0) bs_add_tap(weights, form, weight, values, 0, pixels, whole);
            if (rest > 1) bs_add_tap(weights, form, weight + 1, values, 2, pixels, whole);
            if (rest > 2) bs_add_tap(weights, form, weight + 2, values, 1, pixels, whole);
            if (rest) weight += form == BS_INT8 ? rest : 4, values += pixels;
#define BS_SCALE(pixel) \
    if (pixel < pixels) own[pixel] = BS_TIMES_PLUS((float)whole[pixel], scale, own[pixel]);
            BS_FOUR(BS_SCALE)
        }
#define BS_STORE_PIXEL(pixel) if (pixel < pixels) sums[filter * pitch + pixel] = own[pixel];
        BS_FOUR(BS_STORE_PIXEL)
    }
}
