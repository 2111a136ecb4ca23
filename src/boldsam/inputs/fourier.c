/* The power spectrum of a real frame and its logarithm, in whole numbers as fine as floats. The spectrum
 * comes from a complex Fourier transform of half the size, and a right shift must round down. */

typedef struct {
    int32_t size, sample_bits;
    const int32_t *cosines; /* Of 2 pi k / size, times 2 to the 30, for k up to size / 4. */
} bs_fourier;

/* Returns (a c + b s) >> 30, for a number a + ib of up to 1.25 times 2 to the 28, and a turn c + is. */
#if (defined(__thumb__) && !defined(__thumb2__)) || defined(__AVR__) || defined(BS_SHORT_PRODUCTS)
BS_INLINE int32_t bs_turned(int32_t a, int32_t c, int32_t b, int32_t s) {
    const int32_t a0 = a & 32767, b0 = b & 32767, c0 = c & 32767, s0 = s & 32767;
    a >>= 15, b >>= 15, c >>= 15, s >>= 15;
    return a * c + b * s + ((a * c0 + b * s0 + a0 * c + b0 * s + ((a0 * c0 + b0 * s0) >> 15)) >> 15);
}
#else
BS_INLINE int32_t bs_turned(int32_t a, int32_t c, int32_t b, int32_t s) {
    return (int32_t)(((int64_t)a * c + (int64_t)b * s) >> 30);
}
#endif

/* Returns the cosine of 2 pi k / size, for k from 0 to the size. */
BS_INLINE int32_t bs_cosine(const bs_fourier *own, int32_t k) {
    const int32_t half = own->size >> 1;
    if (k > half) k = own->size - k;
    return 2 * k > half ? -own->cosines[half - k] : own->cosines[k];
}

/* Tapers a sample of a frame whose sizes have `length` bits, and scales those to `sample_bits`. */
BS_INLINE int32_t bs_tapered(const bs_fourier *own, int32_t x, int32_t taper, int32_t length) {
    x = bs_turned(bs_raised(x, 28 - (int)length), taper, 0, 0);
    return ((x >> (27 - own->sample_bits)) + 1) >> 1;
}

/* Transforms the size / 2 complex numbers in z. */
BS_KERNEL void bs_transform(const bs_fourier *own, int32_t *z) {
    const int32_t size = own->size;
    int32_t at, other = 0, gap, k, stride = size / 2;
    for (at = 0; at < size; at += 2) { /* `other` counts with its bits reversed. */
        if (at < other) {
            const int32_t real = z[at], imaginary = z[at + 1];
            z[at] = z[other], z[at + 1] = z[other + 1];
            z[other] = real, z[other + 1] = imaginary;
        }
        for (gap = size >> 1; other & gap; gap >>= 1) other ^= gap;
        other |= gap;
    }
    for (gap = 2; gap < size; gap *= 2, stride >>= 1)
        for (k = 0; 2 * k < gap; k++) {
            const int32_t cosine = bs_cosine(own, k * stride), sine = bs_cosine(own, k * stride + (size >> 2));
            for (at = 2 * k; at < size; at += 2 * gap) {
                int32_t *a = z + at, *b = a + gap, along = b[0], across = b[1];
                if (!cosine) {
                    along = b[1], across = -b[0];
                } else if (sine) {
                    along = bs_turned(b[0], cosine, b[1], -sine);
                    across = bs_turned(b[0], sine, b[1], cosine);
                }
                b[0] = a[0] - along, b[1] = a[1] - across;
                a[0] += along, a[1] += across;
            }
        }
}

BS_INLINE void bs_put_power(int32_t *pair, int32_t real, int32_t imaginary) {
    const int64_t power = (int64_t)(real >> 2) * (real >> 2) + (int64_t)(imaginary >> 2) * (imaginary >> 2);
    pair[0] = (int32_t)(uint32_t)power, pair[1] = (int32_t)(power >> 32);
}

/* Returns a sixteenth of the power at frequency k, from what bs_powers left in z. */
BS_INLINE uint64_t bs_power_at(const int32_t *z, int32_t k) {
    return (uint64_t)(uint32_t)z[2 * k + 1] << 32 | (uint32_t)z[2 * k];
}

/* Turns the tapered samples in z, which has room for size + 2 numbers, into their powers. */
BS_KERNEL void bs_powers(const bs_fourier *own, int32_t *z) {
    int32_t k, *a = z + 2, *b = z + own->size - 2;
    bs_transform(own, z);
    bs_put_power(z + own->size, z[0] - z[1], 0);
    bs_put_power(z, z[0] + z[1], 0);
    for (k = 1; a <= b; k++, a += 2, b -= 2) {
        const int32_t cosine = own->cosines[k], sine = -own->cosines[(own->size >> 2) - k];
        const int32_t real = (a[1] + b[1]) >> 1, imaginary = (b[0] - a[0]) >> 1;
        const int32_t along = bs_turned(real, cosine, imaginary, -sine), even = (a[0] + b[0]) >> 1;
        const int32_t across = bs_turned(real, sine, imaginary, cosine), odd = (a[1] - b[1]) >> 1;
        bs_put_power(a, even + along, odd + across);
        bs_put_power(b, even - along, odd - across);
    }
}

/* Returns 1024 times the place of a positive number's top bit, plus its next ten bits. */
BS_KERNEL int32_t bs_float_code(uint64_t x) {
    const int32_t place = x >> 32 ? 31 + bs_bit_length((uint32_t)(x >> 32)) : bs_bit_length((uint32_t)x) - 1;
    return 1024 * (place - 1) + (int32_t)(x << (63 - place) >> 53);
}

/* Returns the number that has this code, and no further bits. */
BS_INLINE uint64_t bs_from_float_code(int32_t code) {
    return (uint64_t)((code & 1023) + 1024) << 53 >> (63 - (code >> 10));
}

/* Returns 1024 times the logarithm to the base 2 of a positive number. */
BS_INLINE int32_t bs_logarithm(uint64_t x) {
    const int32_t code = bs_float_code(x), rest = code & 1023;
    return code + 1 + (rest * (1024 - rest) * (1732 - (rest * 650 >> 10)) >> 22);
}
