/* Multiplies numbers of 16 bits by whole weights, four taps at a time, for 1 or 4 pixels. */

/* The inputs under four taps, in the order 1, 3, 2, 4, which suits Arm's paired multiplies. */
typedef union {
    int16_t taps[4];
    uint64_t all;
} bs_taps;

#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)
#define BS_HAS_PAIRS
#define BS_MULTIPLY_ADD(how, sum, a, b) \
    __asm__ volatile(how " %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum))
typedef uint64_t __attribute__((may_alias)) bs_aliased_taps;
#endif

/* Returns the four weights from number `at` on. If they are bits, `at` is a multiple of four. */
BS_INLINE const int8_t *bs_quad(const void *weights, int form, int32_t at) {
#define BS_SIGNS(c, d) -1, -1, c, d, 1, -1, c, d, -1, 1, c, d, 1, 1, c, d
    static const int8_t signs[64] = {BS_SIGNS(-1, -1), BS_SIGNS(1, -1), BS_SIGNS(-1, 1), BS_SIGNS(1, 1)};
    if (form == BS_INT8) return (const int8_t *)weights + at;
    return signs + 4 * (((const uint8_t *)weights)[at >> 3] >> (at & 4) & 15);
}

/* Adds a weight, times the tap at `place` of each pixel, to that pixel's sum. */
BS_INLINE void bs_add_tap(int32_t weight, const bs_taps *values, int place, int pixels,
                          int32_t *whole) {
    int32_t sum;
#define BS_ADD_TAP(pixel)                                         \
    if (pixel < pixels) {                                         \
        sum = whole[pixel] + weight * values[pixel].taps[place];  \
        BS_IN_ORDER(sum);                                         \
        whole[pixel] = sum;                                       \
    }
    BS_FOUR(BS_ADD_TAP)
}

/* Does the same for the four weights from number `at` on. */
BS_INLINE void bs_add_quad(const void *weights, int form, int32_t at, const bs_taps *values,
                           int pixels, int32_t *whole) {
    const int8_t *own = bs_quad(weights, form, at);
#ifdef BS_HAS_PAIRS
    typedef struct __attribute__((packed, may_alias)) { uint32_t bytes; } unaligned;
    const uint32_t quad = ((const unaligned *)own)->bytes;
    uint32_t even, odd;
    uint64_t all;
    __asm__("sxtb16 %0, %1" : "=r"(even) : "r"(quad));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(quad));
#define BS_ADD_QUAD(pixel)                                                   \
    if (pixel < pixels) {                                                    \
        all = ((const volatile bs_taps *)values)[pixel].all; /* One load. */ \
        BS_MULTIPLY_ADD("smlad", whole[pixel], even, (uint32_t)all);         \
        BS_MULTIPLY_ADD("smlad", whole[pixel], odd, (uint32_t)(all >> 32));  \
    }
    BS_FOUR(BS_ADD_QUAD)
#else
    bs_add_tap(own[0], values, 0, pixels, whole);
    bs_add_tap(own[1], values, 2, pixels, whole);
    bs_add_tap(own[2], values, 1, pixels, whole);
    bs_add_tap(own[3], values, 3, pixels, whole);
#endif
}
