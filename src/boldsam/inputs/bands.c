/* Measures the power in bands of a frame's spectrum. */

typedef struct {
    int32_t frame, size, count; /* The frame's samples, the transform's, and the bands. */
    const float *taper;         /* The window's first half, with any middle value. */
    const float *cosines;       /* Of 2 pi k / size, for k up to size / 4. */
    const uint16_t *edges;      /* Each band's first frequency, and then the end of the last. */
} bs_bands;

/* Adds each band's power to `powers`. `z` has room for 2 `size` floats, starts with the frame's
 * samples, and is overwritten. */
BS_KERNEL void bs_add_bands(const bs_bands *own, float *z, float *powers) {
    const int32_t size = own->size, quarter = size / 4;
    float *imaginary = z + size;
    int32_t at, span, k, band, bit;
    for (at = 0; at < size; at++) {
        const int32_t mirrored = own->frame - 1 - at;
        z[at] = mirrored < 0 ? 0.0f : z[at] * own->taper[at < mirrored ? at : mirrored];
        imaginary[at] = 0;
    }
    for (span = size / 2; span > 0; span /= 2) {
        const int32_t stride = size / 2 / span;
        for (k = 0; k < span; k++) {
            const int32_t turn = k * stride;
            const float cosine = turn <= quarter ? own->cosines[turn] : -own->cosines[2 * quarter - turn];
            const float sine = own->cosines[turn <= quarter ? quarter - turn : turn - quarter];
            for (at = k; at < size; at += 2 * span) {
                const float along = z[at] - z[at + span], across = imaginary[at] - imaginary[at + span];
                z[at] += z[at + span];
                imaginary[at] += imaginary[at + span];
                z[at + span] = along * cosine + across * sine;
                imaginary[at + span] = across * cosine - along * sine;
            }
        }
    }
    for (band = 0; band < own->count; band++)
        for (k = own->edges[band]; k < (int32_t)own->edges[band + 1]; k++) {
            /* Frequency k now lies where k with its bits reversed says. */
            for (at = 0, bit = 1; bit < size; bit *= 2) at = 2 * at + ((k & bit) != 0);
            powers[band] += z[at] * z[at] + imaginary[at] * imaginary[at];
        }
}
