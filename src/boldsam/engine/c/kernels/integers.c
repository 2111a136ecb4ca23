/* The arithmetic of a model that computes in whole numbers. The model's weights prove that no sum
 * passes 32 bits, whatever the input. A right shift must keep the sign, and so round down. */

#define BS_LEAST (-32767 - 1)
#define BS_TIMES_PLUS(a, b, c) ((int32_t)(a) * (b) + (c))

/* Shifts a number of either sign to the left. */
BS_INLINE int32_t bs_raised(int32_t x, int shift) { return (int32_t)((uint32_t)x << shift); }

/* Returns x times `factor` plus `term`. Only the result has to fit 32 bits. */
BS_INLINE int32_t bs_line(int32_t x, int32_t factor, uint32_t term) {
    return (int32_t)((uint32_t)x * (uint32_t)factor + term);
}

/* Returns a mean, rounded to the nearest and a half upward. */
BS_INLINE int32_t bs_mean(int32_t sum, int32_t count) {
    sum += count >> 1;
    return sum < 0 ? ~(int32_t)(~(uint32_t)sum / (uint32_t)count) : (int32_t)((uint32_t)sum / (uint32_t)count);
}

/* BS_CODE sets `code` to x shifted to the right, and limited to the range from 0 to 3. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_SAT) && (defined(__thumb2__) || !defined(__thumb__))
#define BS_CODE(code, x, shift) __asm__("usat %0, #2, %1, asr %2" : "=r"(code) : "r"(x), "n"(shift) : "cc")

BS_INLINE int32_t bs_short(int32_t x) {
    int32_t limited;
    __asm__("ssat %0, #16, %1" : "=r"(limited) : "r"(x) : "cc");
    return limited;
}
#else
#define BS_CODE(code, x, shift) if ((uint32_t)(code = (x) >> (shift)) > 3) code = ~(code >> 31) & 3

/* Limits a number to the range of 16 bits. */
BS_INLINE int32_t bs_short(int32_t x) { return (int16_t)x == x ? x : (x >> 31) ^ 32767; }
#endif

/* Writes so many whole numbers, times 2 to the `exponent`, as floats. It builds their bits, so that it
 * needs no routine for floats. That is exact, since none is larger than 2 to the 24. */
BS_KERNEL void bs_floats(const int32_t *whole, int32_t count, int32_t exponent, float *floats) {
    while (count--) {
        uint32_t size = (uint32_t)(*whole < 0 ? -*whole : *whole), field = (uint32_t)(exponent + 150);
        bs_float own;
        own.bits = 0;
        if (size) {
            while (!(size >> 24)) size <<= 1, field--;
            own.bits = ((uint32_t)*whole & 0x80000000u) + (field << 23) + (size >> 1);
        }
        *floats++ = own.value, whole++;
    }
}
