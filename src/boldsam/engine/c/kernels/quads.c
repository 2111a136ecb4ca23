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
#ifdef BS_HAS_PAIRS
    typedef struct __attribute__((packed, may_alias)) { uint32_t bytes; } unaligned;
    const uint8_t *bytes = (const uint8_t *)weights;
    uint32_t quad, even, odd;
    uint64_t all;
    if (form == BS_INT8)
        quad = ((const unaligned *)(bytes + at))->bytes;
    else
        quad = ~((((uint32_t)bytes[at >> 3] >> (at & 4) & 15) * 0x00204081u & 0x01010101u) * 0xFEu);
    __asm__("sxtb16 %0, %1" : "=r"(even) : "r"(quad));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(quad));
#define BS_ADD_QUAD(pixel)                                                                  \
    if (pixel < pixels) {                                                                   \
        all = ((const volatile bs_taps *)values)[pixel].all; /* One load. */                \
        BS_MULTIPLY_ADD("smlad", whole[pixel], even, (uint32_t)all);                        \
        BS_MULTIPLY_ADD("smlad", whole[pixel], odd, (uint32_t)(all >> 32));                 \
    }
    BS_FOUR(BS_ADD_QUAD)
#else
    bs_add_tap(weights, form, at, values, 0, pixels, whole);
    bs_add_tap(weights, form, at + 1, values, 2, pixels, whole);
    bs_add_tap(weights, form, at + 2, values, 1, pixels, whole);
    bs_add_tap(weights, form, at + 3, values, 3, pixels, whole);
#endif
}
