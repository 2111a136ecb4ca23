/* Computes the first convolution on raw pixels, in whole numbers.
 *
 * A standardised pixel is pixel * scale - shift, with a scale and a shift for each channel. So each
 * channel has a sum of its own. Weights are [filter][channel][tap], and as BS_BITS the taps are
 * filled up to fours. */

/* What the shifts add to a sum depends on which taps are padding. For output pixel (y, x) it is
 * offsets[filter * cases + rows[y] + columns[x]]. */
typedef struct {
    const float *scales, *offsets;
    const uint16_t *rows, *columns;
    int32_t cases;
} bs_standard;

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
            if (rest > 0) bs_add_tap(bs_quad(weights, form, weight)[0], values, 0, pixels, whole);
            if (rest > 1) bs_add_tap(bs_quad(weights, form, weight)[1], values, 2, pixels, whole);
            if (rest > 2) bs_add_tap(bs_quad(weights, form, weight)[2], values, 1, pixels, whole);
            if (rest) weight += form == BS_INT8 ? rest : 4, values += pixels;
#define BS_SCALE(pixel) \
    if (pixel < pixels) own[pixel] = BS_TIMES_PLUS((float)whole[pixel], scale, own[pixel]);
            BS_FOUR(BS_SCALE)
        }
#define BS_STORE_PIXEL(pixel) if (pixel < pixels) sums[filter * pitch + pixel] = own[pixel];
        BS_FOUR(BS_STORE_PIXEL)
    }
}
