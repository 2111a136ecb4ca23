/* Computes a depthwise convolution of 3 x 3 taps that keeps the image's size. A channel's nine weights
 * stay in registers for a whole row, and each input is loaded once for three sums. */

/* Loads a column of inputs. That ends the sum of the pixel before it, adds to its own pixel's, and
 * starts the next one's. */
#define BS_TAPS(sum, tap) BS_TIMES_PLUS(w[tap], a, BS_TIMES_PLUS(w[tap + 3], b, sum))
#define BS_COLUMN_OF(own, next)                              \
    own = BS_TAPS(BS_TIMES_PLUS(w[7], c, own), 1);           \
    next = BS_TAPS(w[6] * c, 0);
#define BS_SLIDE(before, own, next)                          \
    if (sums == last) {                                      \
        *sums++ = before;                                    \
        break;                                               \
    }                                                        \
    a = *above++, b = *level++, c = *below++;                \
    *sums++ = BS_TAPS(BS_TIMES_PLUS(w[8], c, before), 2);    \
    BS_COLUMN_OF(own, next)

/* Writes all of output row y to `sums`, for the channels from `channel` to before `end`. Weights are
 * [channel][tap]. As BS_NIBBLES, a word holds a channel's first eight, and the ninth ones follow all
 * the words. */
BS_INLINE void bs_nine_taps(const void *weights, int form, int32_t height, int32_t width,
                            int32_t channels, bs_rows in, int32_t y, int32_t channel, int32_t end,
                            bs_sum *sums) {
    /* In the padding, it reads row y again with weights of 0. */
    const int has_above = y > 0, has_below = y + 1 < height;
    const bs_value *above = (const bs_value *)bs_row(in, y - has_above) + channel * width;
    const bs_value *level = (const bs_value *)bs_row(in, y) + channel * width;
    const bs_value *below = (const bs_value *)bs_row(in, y + has_below) + channel * width;
    const uint32_t kept = (has_above ? 0xFFFu : 0) | 0xFFF000u | (has_below ? 0xFF000000u : 0);
    const uint32_t *words = (const uint32_t *)weights;
    for (; channel < end; channel++) {
        const bs_sum *last = sums + width - 1;
        bs_sum w[9], a, b, c, first, second, third;
        if (form == BS_NIBBLES) {
            uint32_t word = words[channel] & kept;
#define BS_FROM_WORD(tap) w[tap] = (bs_sum)bs_nibble(word, 4 * tap);
            BS_EIGHT(BS_FROM_WORD)
            word = ((const uint8_t *)(words + channels))[channel >> 1];
            w[8] = (bs_sum)bs_nibble(has_below ? word >> (channel & 1) * 4 : 0, 0);
        } else {
#define BS_FROM_ARRAY(tap) w[tap] = bs_weight(weights, form, 9 * channel + tap);
            BS_EIGHT(BS_FROM_ARRAY) BS_FROM_ARRAY(8)
            if (!has_above) w[0] = w[1] = w[2] = 0;
            if (!has_below) w[6] = w[7] = w[8] = 0;
        }
        a = *above++, b = *level++, c = *below++;
        first = BS_TAPS(w[7] * c, 1);
        second = BS_TAPS(w[6] * c, 0);
        for (;;) {
            BS_SLIDE(first, second, third)
            BS_SLIDE(second, third, first)
            BS_SLIDE(third, first, second)
        }
    }
}
