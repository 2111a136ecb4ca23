/* Reads protected values. Each three bytes hold 12 bits and their 12 check bits, of the extended
 * Golay code, and up to three of the 24 may have flipped. */

static const uint16_t bs_checks[12] = {0xA3B, 0xD1D, 0xE8E, 0xB47, 0xDA3, 0xED1,
                                       0xF68, 0xBB4, 0x9DA, 0x8ED, 0xC76, 0x7FF};

BS_INLINE uint32_t bs_checks_of(uint32_t bits) {
    uint32_t checks = 0;
    int at;
    for (at = 0; at < 12; at++) checks ^= bs_checks[at] & (0u - (bits >> at & 1));
    return checks;
}

BS_INLINE int bs_has_at_most(uint32_t bits, int ones) {
    for (; ones; ones--) bits &= bits - 1;
    return !bits;
}

/* Returns the 12 data bits of a three-byte block, with up to three flipped bits corrected. */
BS_KERNEL uint32_t bs_mended(const uint8_t *block) {
    uint32_t bits = block[0] | (uint32_t)(block[1] & 15) << 8, back;
    uint32_t syndrome = bs_checks_of(bits) ^ ((uint32_t)block[1] >> 4 | (uint32_t)block[2] << 4);
    int at;
    if (bs_has_at_most(syndrome, 3)) return bits;
    back = bs_checks_of(syndrome);
    if (bs_has_at_most(back, 3)) return bits ^ back;
    for (at = 0; at < 12; at++) {
        if (bs_has_at_most(syndrome ^ bs_checks[at], 2)) return bits ^ (uint32_t)1 << at;
        if (bs_has_at_most(back ^ bs_checks[at], 2)) return bits ^ back ^ bs_checks[at];
    }
    return bits;
}

/* Decodes `count` signed numbers of `width` bits to `out`: as int8, or as floats times `step`. */
BS_KERNEL void bs_mend(const uint8_t *blocks, int32_t count, int width, int form, float step,
                       void *out) {
    uint32_t held = 0, sign = (uint32_t)1 << (width - 1);
    int32_t at;
    int left = 0;
    for (at = 0; at < count; at++) {
        uint32_t bits = 0;
        int32_t value;
        int got, taken;
        for (got = 0; got < width; got += taken, left -= taken, held >>= taken) {
            if (!left) held = bs_mended(blocks), blocks += 3, left = 12;
            taken = left < width - got ? left : width - got;
            bits |= (held & (((uint32_t)1 << taken) - 1)) << got;
        }
        value = (int32_t)(bits ^ sign) - (int32_t)sign;
        if (form == BS_INT8)
            ((int8_t *)out)[at] = (int8_t)value;
        else
            ((float *)out)[at] = (float)value * step;
    }
}
