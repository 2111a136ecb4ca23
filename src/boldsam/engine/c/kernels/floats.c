/* The arithmetic of a model that computes in floats. */

#define BS_LEAST (-INFINITY)

#if defined(__GNUC__) && (defined(__ARM_FEATURE_FMA) || defined(FP_FAST_FMAF))
#define BS_TIMES_PLUS(a, b, c) __builtin_fmaf(a, b, c)
#else
#define BS_TIMES_PLUS(a, b, c) ((a) * (b) + (c))
#endif

BS_INLINE float bs_mean(float sum, int32_t count) { return sum / (float)count; }

/* Returns a float16 that is 0 or normal, divided by 2 to the 112th. */
BS_INLINE float bs_half(int16_t half) {
    bs_float own;
    own.bits = (uint32_t)(int32_t)half << 13 & 0x8FFFFFFFu;
    return own.value;
}

/* Does as bs_bits, but -0 gives the bits of +0. */
BS_INLINE uint32_t bs_plain_bits(float x) {
    uint32_t bits = bs_bits(x);
    return bits == 0x80000000u ? 0 : bits;
}

/* Appends a float's level to `held`, as two bits: 0 from `edge` up, 1 from 0 up, 2 from -edge up,
 * and else 3. Both floats come as their bits. */
BS_INLINE uint32_t bs_with_level(uint32_t held, uint32_t bits, uint32_t edge) {
    uint32_t sign = bits >> 31;
    return (held * 2 + sign) * 2 + ((bits - edge - sign) >> 31);
}

/* Returns x, or x times `slope` if it is negative. */
BS_INLINE float bs_prelu(float x, float slope) {
#if defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen))
    return bs_bits(x) >> 31 ? x * slope : x;
#else
    return x < 0 ? x * slope : x;
#endif
}
