/* Turns samples of sound into the mean loudness of each band, and how much that varies. */

/* Writes each band's mean to `out`, and after those each one's deviation, over `frames` frames that
 * follow one another. `powers` is scratch for one frame's bands. */
BS_KERNEL void bs_timbre(const bs_bands *bands, const int16_t *samples, int32_t frames, float quietest,
                         float *frame, float *powers, float *out) {
    float *spreads = out + bands->count;
    int32_t own, at;
    for (at = 0; at < bands->count; at++) out[at] = spreads[at] = 0;
    for (own = 1; own <= frames; own++) {
        float mean = 0;
        for (at = 0; at < bands->frame; at++) mean += frame[at] = (float)*samples++;
        mean /= (float)bands->frame;
        for (at = 0; at < bands->frame; at++) frame[at] -= mean;
        for (at = 0; at < bands->count; at++) powers[at] = 0;
        bs_add_bands(bands, frame, powers);
        for (at = 0; at < bands->count; at++) { /* Welford's update, in which nothing cancels. */
            const float level = 0.5f * logf(1 + powers[at] / quietest), change = level - out[at];
            out[at] += change / (float)own;
            spreads[at] += change * (level - out[at]);
        }
    }
    for (at = 0; at < bands->count; at++)
        spreads[at] = spreads[at] > 0 ? sqrtf(spreads[at] / (float)frames) : 0.0f;
}
