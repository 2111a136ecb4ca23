/* A method for bs_levels whose tables have an entry for each whole byte of weights, for 4 pixels.
 * They take longer to fill, and so they pay only if many filters share them. */

#define BS_BYTES 4 /* The tables that exist at a time, of 256 words each. */

BS_KERNEL void bs_byte_tables(const uint16_t *in, int32_t width, const int32_t *columns,
                              uint32_t threes, int32_t octets, uint32_t *tables) {
    for (;;) {
        uint32_t lows[16], highs[16];
        int half;
        bs_two_tables(in, columns, threes, lows, highs, 1);
        for (half = 0; half < 16; half += 8) {
            const uint32_t *high = highs;
            uint32_t *own = tables + half;
#define BS_LOW(at) const uint32_t low##at = lows[half + at];
#define BS_BOTH(at) own[at] = added + low##at;
            BS_EIGHT(BS_LOW)
            for (;;) {
                const uint32_t added = *high++;
                BS_EIGHT(BS_BOTH)
                if (high == highs + 16) break;
                own += 16;
            }
        }
        if (!--octets) return;
        in += width, tables -= 256;
    }
}

/* Does as bs_look_up, for a number of `octets` that the compiler knows. */
BS_INLINE void bs_look_up_some(const uint8_t *first, int32_t depth, int octets,
                               const uint32_t *tables, bs_sums4 *sums, int32_t filters) {
    const bs_sums4 *last = sums + filters;
    int32_t passed = 0;
#define BS_TABLE(at) const uint32_t *table##at = tables + 256 * at;
#define BS_HOLD(at) if (at < octets) BS_IN_ORDER(table##at); /* Or GCC works each out anew. */
#define BS_BYTE(at)                      \
    if (at < octets) {                   \
        codes += table##at[end[-1 - at]]; \
        BS_IN_ORDER(codes);              \
    }
    BS_FOUR(BS_TABLE)
    BS_FOUR(BS_HOLD)
#ifdef BS_HAS_HELIUM
#define BS_FOUR_BYTES(at)                                                                   \
    if (at < octets) {                                                                      \
        const uint32x4_t bytes = vldrbq_gather_offset_u32(first + passed - 1 - at, apart);  \
        const uint32x4_t own = vldrwq_gather_shifted_offset_u32(table##at, bytes);          \
        codes = at ? vaddq_u32(codes, own) : own;                                           \
    }
    for (; last - sums >= 4; sums += 4, passed += 4 * depth) {
        const uint32x4_t apart = vmulq_n_u32(vidupq_n_u32(0, 1), (uint32_t)depth);
        uint32x4_t codes = apart;
        uint32x4x2_t both;
        BS_FOUR(BS_FOUR_BYTES)
        both = vld2q_u32(sums->words);
        bs_take_vector(both.val + 0, both.val + 1, codes);
        vst2q_u32(sums->words, both);
    }
    if (sums == last) return;
#endif
    do {
        const uint8_t *end = first + passed;
        uint32_t codes = 0;
        BS_FOUR(BS_BYTE)
        BS_TAKE_CODES(sums, 0, codes)
        passed += depth;
    } while (++sums != last);
}

BS_KERNEL void bs_look_up_bytes(const uint8_t *end, int32_t depth, int32_t octets,
                                const uint32_t *tables, void *sums, int32_t filters) {
    if (octets == 4) bs_look_up_some(end, depth, 4, tables, (bs_sums4 *)sums, filters);
    else if (octets == 3) bs_look_up_some(end, depth, 3, tables, (bs_sums4 *)sums, filters);
    else if (octets == 2) bs_look_up_some(end, depth, 2, tables, (bs_sums4 *)sums, filters);
    else bs_look_up_some(end, depth, 1, tables, (bs_sums4 *)sums, filters);
}
