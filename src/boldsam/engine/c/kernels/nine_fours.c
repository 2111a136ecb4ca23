/* Does as bs_nine_taps in whole numbers, for rows whose width is a multiple of four. It takes four
 * pixels and one row of taps at a time, which needs few registers and suits Arm's paired multiplies. */

/* Adds the products of a row of three taps to the sums of the four pixels from `in` on, and returns
 * where the next four lie. */
BS_INLINE const int16_t *bs_three_taps(const int16_t *in, int32_t left, int32_t middle, int32_t right,
                                       int has_left, int has_right, int32_t *own) {
#ifdef BS_HAS_PAIRS
    const uint64_t all = *(const volatile bs_aliased_taps *)(const void *)in; /* One load. */
    const uint32_t first = (uint32_t)all, second = (uint32_t)(all >> 32);
    uint32_t early, late;
    __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(early) : "r"(left), "r"(middle));
    __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(late) : "r"(middle), "r"(right));
    BS_MULTIPLY_ADD("smlad", own[0], first, late);
    BS_MULTIPLY_ADD("smlad", own[1], first, early);
    BS_MULTIPLY_ADD("smlad", own[2], second, late);
    BS_MULTIPLY_ADD("smlad", own[3], second, early);
    BS_MULTIPLY_ADD("smlabt", own[1], second, late);
    BS_MULTIPLY_ADD("smlatb", own[2], first, early);
    if (has_left) BS_MULTIPLY_ADD("smlabb", own[0], (int32_t)in[-1], early);
    if (has_right) BS_MULTIPLY_ADD("smlabt", own[3], (int32_t)in[4], late);
#else
    if (has_left) own[0] += left * in[-1];
#define BS_SPREAD(pixel)                                         \
    {                                                            \
        const int32_t x = in[pixel];                             \
        if (pixel > 0) own[(pixel + 3) % 4] += right * x;        \
        own[pixel] += middle * x;                                \
        if (pixel < 3) own[(pixel + 1) % 4] += left * x;         \
    }
    BS_FOUR(BS_SPREAD)
    if (has_right) own[3] += right * in[4];
#endif
    return in + 4;
}

/* Returns a channel's weight. As BS_NIBBLES, the first eight are those of `word`. */
BS_INLINE int32_t bs_tap(const void *weights, int form, uint32_t word, const uint8_t *ninths,
                         int32_t channel, int tap) {
    if (form != BS_NIBBLES) return bs_weight(weights, form, 9 * channel + tap);
    return tap < 8 ? bs_nibble(word, 4 * tap % 32) : bs_weight(ninths, form, channel);
}

#define BS_TAP(tap) bs_tap(weights, form, word, ninths, channel, tap)
#define BS_ROW_OF_TAPS(in, tap, has_left, has_right) \
    in = bs_three_taps(in, BS_TAP(tap), BS_TAP(tap + 1), BS_TAP(tap + 2), has_left, has_right, own);
#define BS_FOUR_PIXELS(has_left, has_right)                                        \
    own[0] = own[1] = own[2] = own[3] = 0;                                         \
    BS_ROW_OF_TAPS(level, 3, has_left, has_right)                                  \
    if (above) BS_ROW_OF_TAPS(above, 0, has_left, has_right)                       \
    if (below) BS_ROW_OF_TAPS(below, 6, has_left, has_right)                       \
    sums[0] = own[0], sums[1] = own[1], sums[2] = own[2], sums[3] = own[3];        \
    sums += 4;

/* `is_wide` says whether a row has more than four pixels. */
BS_INLINE void bs_nine_fours(const void *weights, int form, int is_wide, int32_t height,
                             int32_t width, int32_t channels, bs_rows in, int32_t y, int32_t channel,
                             int32_t end, int32_t *sums) {
    const int32_t start = channel * width;
    const int16_t *above = y > 0 ? (const int16_t *)bs_row(in, y - 1) + start : 0;
    const int16_t *level = (const int16_t *)bs_row(in, y) + start;
    const int16_t *below = y + 1 < height ? (const int16_t *)bs_row(in, y + 1) + start : 0;
    const uint8_t *ninths = (const uint8_t *)weights + (form == BS_NIBBLES ? 4 * channels : 0);
    do {
        const uint32_t word = form == BS_NIBBLES ? ((const uint32_t *)weights)[channel] : 0;
        const int32_t *last = sums + width - 4;
        int32_t own[4];
        BS_FOUR_PIXELS(0, is_wide)
        if (is_wide) {
            while (sums != last) { BS_FOUR_PIXELS(1, 1) }
            BS_FOUR_PIXELS(1, 0)
        }
    } while (++channel != end);
}
