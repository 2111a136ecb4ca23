/* Turns samples of sound into their loudness by frame and band. A frame's real spectrum comes from a
 * complex Fourier transform of half its size. */

typedef struct {
    int32_t frame, step, frames, bands;
    float least_peak, floor, kept, mean, std;
    const float *taper;   /* The window's first half, and its middle value. */
    const float *turns;   /* The cosine and the sine of -2 pi k / frame, for k below frame / 2. */
    const uint8_t *order; /* Each of frame / 2 numbers, with its bits reversed. */
    const int32_t *spans; /* Each band's first frequency, and how many it has. */
    const float *shares;  /* Their weights, band after band. */
} bs_front_end;

BS_INLINE float bs_tapered(const bs_front_end *own, const int16_t *samples, int32_t at) {
    return (float)samples[at] * own->taper[2 * at <= own->frame ? at : own->frame - at];
}

/* Computes one frame's power spectrum. Frequency k goes to z[2 k], for k from 1 to below frame / 2. */
BS_KERNEL void bs_powers(const bs_front_end *own, const int16_t *samples, float *z) {
    int32_t half = own->frame / 2, span, k;
    float *a, *end = z + own->frame;
    for (k = 0; k < half; k++) {
        a = z + 2 * own->order[k];
        a[0] = bs_tapered(own, samples, 2 * k);
        a[1] = bs_tapered(own, samples, 2 * k + 1);
    }
    for (span = 1; span < half; span *= 2) {
        const float *turn = own->turns;
        for (k = 0; k < span; k++, turn += 2 * (half / span)) {
            float cosine = turn[0], sine = turn[1];
            for (a = z + 2 * k; ; a += 4 * span) {
                float *b = a + 2 * span, real = a[0], imaginary = a[1];
                float along = BS_TIMES_PLUS(b[0], cosine, -b[1] * sine);
                float across = BS_TIMES_PLUS(b[0], sine, b[1] * cosine);
                a[0] = real + along, a[1] = imaginary + across;
                b[0] = real - along, b[1] = imaginary - across;
                if (end - a <= 4 * span) break;
            }
        }
    }
    for (k = 1; 2 * k <= half; k++) {
        float *b = z + 2 * (half - k), cosine = own->turns[2 * k], sine = own->turns[2 * k + 1];
        float real, imaginary, odd_real, odd_imaginary, along, across;
        a = z + 2 * k;
        real = 0.5f * (a[0] + b[0]), imaginary = 0.5f * (a[1] - b[1]);
        odd_real = 0.5f * (a[1] + b[1]), odd_imaginary = 0.5f * (b[0] - a[0]);
        along = odd_real * cosine - odd_imaginary * sine;
        across = odd_real * sine + odd_imaginary * cosine;
        a[0] = (real + along) * (real + along) + (imaginary + across) * (imaginary + across);
        b[0] = (real - along) * (real - along) + (imaginary - across) * (imaginary - across);
    }
}

/* Writes a clip's standardised log-mel spectrogram to `levels`, as [frame][band]. `z` is scratch for
 * one frame. */
BS_KERNEL void bs_log_mel(const bs_front_end *own, const int16_t *samples, float *levels, float *z) {
    int32_t bands = own->bands, frame, band, at;
    float peak = own->least_peak, *level = levels, overall = 0;
    for (frame = 0; frame < own->frames; frame++) {
        const float *share = own->shares;
        bs_powers(own, samples + frame * own->step, z);
        for (band = 0; band < bands; band++) {
            const float *powers = z + 2 * own->spans[2 * band];
            float sum = 0;
            for (at = 0; at < own->spans[2 * band + 1]; at++)
                sum = BS_TIMES_PLUS(*share++, powers[2 * at], sum);
            peak = sum > peak ? sum : peak;
            *level++ = sum;
        }
    }
    for (band = 0; band < bands; band++) {
        float mean = 0;
        for (at = band; at < own->frames * bands; at += bands)
            mean += levels[at] = logf(levels[at] / peak + own->floor);
        overall += z[band] = mean / (float)own->frames;
    }
    overall /= (float)bands;
    for (band = 0; band < bands; band++) {
        float mean = z[band] - own->kept * (z[band] - overall);
        for (at = band; at < own->frames * bands; at += bands)
            levels[at] = (levels[at] - mean - own->mean) / own->std;
    }
}
