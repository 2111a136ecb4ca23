/* Computes a convolution of floats, for 1, 4 or 8 `pixels` of a row at once. It takes a block of four
 * filters at a time, or two for 8 pixels, so that the sums fill 16 registers. Weights are
 * [group][block][tap][channel][filter]. */

/* Copies `pixels` floats to `own`, in one instruction on Arm, and returns where the next ones lie. */
BS_INLINE const float *bs_load(const float *values, int pixels, float *own) {
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
    register float a __asm__("s8"), b __asm__("s9"), c __asm__("s10"), d __asm__("s11");
    register float e __asm__("s12"), f __asm__("s13"), g __asm__("s14"), h __asm__("s15");
    if (pixels == 8) {
        __asm__ volatile("vldmia %0!, {s8-s15}"
                         : "+r"(values), "=t"(a), "=t"(b), "=t"(c), "=t"(d), "=t"(e), "=t"(f),
                           "=t"(g), "=t"(h) : : "memory");
        own[0] = a, own[1] = b, own[2] = c, own[3] = d, own[4] = e, own[5] = f, own[6] = g, own[7] = h;
        return values;
    }
    if (pixels == 4) {
        __asm__ volatile("vldmia %0!, {s8-s11}"
                         : "+r"(values), "=t"(a), "=t"(b), "=t"(c), "=t"(d) : : "memory");
        own[0] = a, own[1] = b, own[2] = c, own[3] = d;
        return values;
    }
#endif
#define BS_LOAD(pixel) if (pixel < pixels) own[pixel] = values[pixel];
    BS_EIGHT(BS_LOAD)
    return values + pixels;
}

/* Copies one group's inputs under the taps to `patches`, as [tap][channel][pixel]. Padding gives 0. */
BS_INLINE void bs_patches(const bs_conv *conv, bs_rows in, int32_t y, int32_t x, int32_t group,
                          int pixels, float *patches) {
    int32_t channels = conv->channels / conv->groups, step = conv->channel_step;
    int32_t row, column, pixel, at;
    for (row = 0; row < conv->rows; row++) {
        int32_t in_row = bs_tap_row(conv, y, row);
        for (column = 0; column < conv->columns; column++, patches += channels * pixels)
            for (pixel = 0; pixel < pixels; pixel++) {
                int32_t in_column = bs_tap_column(conv, x + pixel, column);
                if (in_row < 0 || in_column < 0) {
                    for (at = 0; at < channels; at++) patches[at * pixels + pixel] = 0;
                } else {
                    const float *own = (const float *)bs_row(in, in_row);
                    own += in_column * conv->pixel_step + group * channels * step;
                    for (at = 0; at < channels; at++) patches[at * pixels + pixel] = own[at * step];
                }
            }
    }
}

/* These take the sums of one filter of a block, in `own`, through their three steps. */
#define BS_ZERO(pixel) own[pixel] = 0;
#define BS_ADD(pixel) if (pixel < pixels) own[pixel] = BS_TIMES_PLUS(factor, values[pixel], own[pixel]);
#define BS_STORE(pixel) if (pixel < pixels) out[pixel] = own[pixel];

BS_INLINE void bs_zero(float *own) { BS_EIGHT(BS_ZERO) }

BS_INLINE void bs_add(float *own, float factor, const float *values, int pixels) { BS_EIGHT(BS_ADD) }

BS_INLINE void bs_store(const float *own, int pixels, float *out) { BS_EIGHT(BS_STORE) }

/* Writes the sums of output row y, from x on, to `sums`, and those of up to 3 filters too many. */
BS_INLINE void bs_real(const bs_conv *conv, const void *weights, int form, int pixels, bs_rows in,
                       int32_t y, int32_t x, float *sums, int32_t pitch, float *patches) {
    int32_t depth = (int32_t)conv->rows * conv->columns * (conv->channels / conv->groups);
    int32_t filters = conv->filters / conv->groups, weight = 0, group, first;
    const int width = pixels == 8 ? 2 : 4;
    for (group = 0; group < conv->groups; group++) {
        bs_patches(conv, in, y, x, group, pixels, patches);
        for (first = 0; first < filters; first += width) {
            const float *next = patches, *end = patches + depth * pixels;
            float own0[8], own1[8], own2[8], own3[8], values[8];
            bs_zero(own0), bs_zero(own1), bs_zero(own2), bs_zero(own3);
            do {
                next = bs_load(next, pixels, values);
#define BS_ADD_FILTER(at) \
    if (at < width) bs_add(own##at, bs_weight(weights, form, weight + at), values, pixels);
                BS_FOUR(BS_ADD_FILTER)
                weight += width;
            } while (next != end);
#define BS_STORE_FILTER(at) \
    if (at < width) bs_store(own##at, pixels, sums + (group * filters + first + at) * pitch);
            BS_FOUR(BS_STORE_FILTER)
        }
    }
}
