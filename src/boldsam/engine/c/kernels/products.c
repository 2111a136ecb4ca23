/* Computes a convolution of whole numbers, for 1 or 4 `pixels` of a row at once. Weights are
 * [filter][tap][channel]. As BS_BITS each filter's are filled up to fours, and as BS_INT8 three more
 * follow the last filter's. */

/* Copies one group's inputs under the taps to `patches`, as [four inputs][pixel]. Padding gives 0.
 * If the input is the raw image, `terms` are each channel's scale and shift. */
BS_INLINE void bs_whole_patches(const bs_conv *conv, bs_rows in, int is_image, const int32_t *terms,
                                int32_t y, int32_t x, int32_t group, int pixels, bs_taps *patches) {
    const int32_t channels = conv->channels / conv->groups, stride = conv->column_stride;
    const int32_t step = stride * conv->pixel_step;
    uint32_t at = 0;
    int32_t row, column, channel;
    for (row = 0; row < conv->rows; row++) {
        const int32_t in_row = bs_tap_row(conv, y, row);
        const uint32_t width = in_row < 0 ? 0 : (uint32_t)conv->width;
        const void *start = in_row < 0 ? in.base
                            : is_image ? in.base + in_row * conv->width * conv->channels
                                       : bs_row(in, in_row);
        for (column = 0; column < conv->columns; column++) {
            const int32_t left = x * stride - conv->left + column * conv->column_dilation;
            const int is_inside = left >= 0 && (uint32_t)(left + (pixels - 1) * stride) < width;
            int32_t first = left * conv->pixel_step + group * channels * conv->channel_step;
            for (channel = 0; channel < channels; channel++, at++, first += conv->channel_step) {
                bs_taps *own = patches + (at >> 2) * (uint32_t)pixels;
                const uint32_t place = (at >> 1 & 1) + (at & 1) * 2;
                const int32_t scale = is_image ? terms[2 * channel] : 0;
                const int32_t shift = is_image ? terms[2 * channel + 1] : 0;
#define BS_TAKEN(pixel)                                                                 \
    (int16_t)(is_image ? ((const uint8_t *)start)[first + pixel * step] * scale - shift \
                       : ((const int16_t *)start)[first + pixel * step])
#define BS_TAKE(pixel) if (pixel < pixels) own[pixel].taps[place] = BS_TAKEN(pixel);
#define BS_TAKE_OR_PAD(pixel) \
    if (pixel < pixels)       \
        own[pixel].taps[place] = (uint32_t)(left + pixel * stride) < width ? BS_TAKEN(pixel) : (int16_t)0;
                if (is_inside) { BS_FOUR(BS_TAKE) } else { BS_FOUR(BS_TAKE_OR_PAD) }
            }
        }
    }
}

/* Writes the sums of so many filters, of which the first starts at weight number `at`. */
BS_INLINE void bs_filters(const void *weights, int form, int pixels, int32_t at, int32_t depth,
                          int32_t filters, const bs_taps *patches, int32_t *sums, int32_t pitch) {
    const int32_t quads = (depth + 3) >> 2;
    const bs_taps *end = patches + (quads & ~1) * pixels;
    for (; filters; filters--, sums += pitch) {
        const bs_taps *values = patches;
        int32_t whole[4];
        whole[0] = whole[1] = whole[2] = whole[3] = 0;
        for (; values != end; at += 8, values += 2 * pixels) {
            bs_add_quad(weights, form, at, values, pixels, whole);
            bs_add_quad(weights, form, at + 4, values + pixels, pixels, whole);
        }
        if (quads & 1) bs_add_quad(weights, form, at, values, pixels, whole), at += 4;
        if (form == BS_INT8) at -= -depth & 3;
#define BS_STORE_SUM(pixel) if (pixel < pixels) sums[pixel] = whole[pixel];
        BS_FOUR(BS_STORE_SUM)
    }
}

/* Writes the sums of output row y, from x on, to `sums`. */
BS_INLINE void bs_products(const bs_conv *conv, const void *weights, int form, int pixels,
                           int is_image, bs_rows in, const int32_t *terms, int32_t y, int32_t x,
                           int32_t *sums, int32_t pitch, bs_taps *patches) {
    const int32_t depth = (int32_t)conv->rows * conv->columns * (conv->channels / conv->groups);
    const int32_t filters = conv->filters / conv->groups;
    const int32_t apart = form == BS_INT8 ? depth : (depth + 3) & ~3;
    int32_t group;
#define BS_CLEAR_LAST(pixel) if (pixel < pixels) patches[((depth - 1) >> 2) * pixels + pixel].all = 0;
    BS_FOUR(BS_CLEAR_LAST)
    for (group = 0; group < conv->groups; group++, sums += filters * pitch) {
        bs_whole_patches(conv, in, is_image, terms, y, x, group, pixels, patches);
        bs_filters(weights, form, pixels, group * filters * apart, depth, filters, patches, sums, pitch);
    }
}
