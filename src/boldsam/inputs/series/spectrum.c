/* Turns a window of a series into each channel's level, and the loudness of its bands. */

/* Writes one channel's 1 + bands->count features. Its readings lie `stride` floats apart, and are
 * standardised by `scale`. They are cut into `frames` frames, whose starts are evenly spread. */
BS_KERNEL void bs_spectrum(const bs_bands *bands, const float *readings, int32_t stride, int32_t window,
                           int32_t frames, const float *scale, float quietest, float *frame, float *out) {
    const float farthest = 1e6f;
    float sum = 0;
    int32_t at, own;
    for (at = 0; at < window; at++) {
        const float x = bs_scaled(readings[at * stride], scale);
        sum += x < -farthest ? -farthest : x > farthest ? farthest : x;
    }
    out[0] = sum / (float)window;
    for (at = 1; at <= bands->count; at++) out[at] = 0;
    for (own = 0; own < frames; own++) {
        /* This is own * spare / gaps, which could overflow if it were computed so. */
        const int32_t spare = window - bands->frame, gaps = frames > 1 ? frames - 1 : 1;
        const int32_t start = own * (spare / gaps) + own * (spare % gaps) / gaps;
        for (at = 0; at < bands->frame; at++) {
            const float x = bs_scaled(readings[(start + at) * stride], scale);
            frame[at] = (x < -farthest ? -farthest : x > farthest ? farthest : x) - out[0];
        }
        bs_add_bands(bands, frame, out + 1);
    }
    for (at = 1; at <= bands->count; at++) out[at] = 0.5f * logf(1 + out[at] / ((float)frames * quietest));
}
