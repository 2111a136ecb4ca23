/* Turns a clip of sound into its loudness by frame and band, in whole numbers. */

typedef struct {
    const bs_fourier *fourier;
    int32_t step, frames, bands;
    int32_t least_peak, depth; /* The lowest power that counts is the peak over `depth`. */
    int32_t kept, factor;      /* Both times 2 to the 15. */
    int32_t offset;
    const uint8_t *spans;   /* Each band's first frequency, and how many it has. */
    const uint16_t *shares; /* Their weights, band after band. */
} bs_whole_mel;

/* Writes the float code of each band's power in one frame. `z` is scratch for bs_powers. */
BS_KERNEL void bs_mel_frame(const bs_whole_mel *own, const int16_t *samples, int32_t *z, uint16_t *codes) {
    const bs_fourier *fourier = own->fourier;
    const uint16_t *share = own->shares;
    const int32_t size = fourier->size;
    int32_t lowest = *samples, highest = lowest, middle, length, band, at;
    for (at = 1; at < size; at++) {
        if (samples[at] < lowest) lowest = samples[at];
        if (samples[at] > highest) highest = samples[at];
    }
    middle = (lowest + highest) >> 1, length = bs_bit_length((uint32_t)(highest - middle));
    z[0] = 0;
    for (at = 1; 2 * at <= size; at++) {
        const int32_t taper = ((int32_t)1 << 29) - (bs_cosine(fourier, at) >> 1);
        z[at] = bs_tapered(fourier, samples[at] - middle, taper, length);
        z[size - at] = bs_tapered(fourier, samples[size - at] - middle, taper, length);
    }
    bs_powers(fourier, z);
    for (band = 0; band < own->bands; band++) {
        const int32_t first = own->spans[2 * band], end = first + own->spans[2 * band + 1];
        uint64_t sum = 0;
        for (at = first; at < end; at++) sum += (bs_power_at(z, at) >> 4) * *share++;
        codes[band] = (uint16_t)bs_float_code((sum >> 2 * (16 - length)) + 1);
    }
}

/* Writes a clip's standardised log-mel spectrogram to `out`, as [frame][band]. */
BS_KERNEL void bs_whole_log_mel(const bs_whole_mel *own, const int16_t *samples, int32_t *z, int16_t *out) {
    const int32_t bands = own->bands, count = own->frames * bands;
    uint16_t *levels = (uint16_t *)out;
    int32_t highest = 0, overall = 0, band, at;
    uint64_t lowest;
    for (at = 0; at < own->frames; at++) bs_mel_frame(own, samples + at * own->step, z, levels + at * bands);
    for (at = 0; at < count; at++)
        if (levels[at] > highest) highest = levels[at];
    lowest = bs_from_float_code(highest);
    if (lowest < (uint32_t)own->least_peak) lowest = (uint32_t)own->least_peak;
    lowest /= (uint32_t)own->depth;
    for (band = 0; band < bands; band++) {
        uint32_t sum = 0;
        for (at = band; at < count; at += bands)
            sum += levels[at] = (uint16_t)bs_logarithm(bs_from_float_code(levels[at]) + lowest);
        overall += z[band] = (int32_t)(sum / (uint32_t)own->frames);
    }
    overall /= bands;
    for (band = 0; band < bands; band++) {
        const int32_t mean = z[band] - (own->kept * (z[band] - overall) >> 15);
        for (at = band; at < count; at += bands)
            out[at] = (int16_t)((((levels[at] - mean) * own->factor + 16384) >> 15) - own->offset);
    }
}
