/* A frame's pixels: one byte of grey, three of red, green and blue, or two with 5, 6 and 5 bits of
 * those. Most cameras send RGB565's high byte first, and a uint16_t in memory is most often SWAPPED. */
enum { MODEL_GREY, MODEL_RGB888, MODEL_RGB565, MODEL_RGB565_SWAPPED };

/* Finds the frame's pixels from span[0] to before span[1] that lie within `reach` of the input's pixel
 * `at`, along one axis. Returns that pixel's centre. That and `reach` are in 256ths of a pixel. */
static inline int32_t model_frame_span(int32_t at, int32_t side, int32_t frame_side,
                                       const int32_t *scale, int32_t reach, int32_t *span) {
    const int32_t centre = 128 * (frame_side - 1) + (2 * at + 1 - side) * scale[0] * 128 / scale[1];
    span[0] = centre < reach ? 0 : (centre - reach) / 256 + 1;
    span[1] = (centre + reach + 255) / 256 < frame_side ? (centre + reach + 255) / 256 : frame_side;
    return centre;
}

/* Writes the mean red, green and blue of a span of a row, under a triangle round `centre`. */
static inline void model_frame_mean(const uint8_t *row, int format, const int32_t *span,
                                    int32_t centre, int32_t reach, uint32_t *colours) {
    const int high = format == MODEL_RGB565_SWAPPED;
    uint32_t red = 0, green = 0, blue = 0, total = 0;
    int32_t x, away = 256 * span[0] - centre;
    for (x = span[0]; x < span[1]; x++, away += 256) {
        const uint32_t weight = (uint32_t)(reach - (away < 0 ? -away : away));
        total += weight;
        if (format == MODEL_GREY) {
            red += weight * row[x];
        } else if (format == MODEL_RGB888) {
            red += weight * row[3 * x], green += weight * row[3 * x + 1];
            blue += weight * row[3 * x + 2];
        } else {
            const uint32_t both = (uint32_t)row[2 * x + high] << 8 | row[2 * x + 1 - high];
            red += weight * (both >> 11), green += weight * (both >> 5 & 63);
            blue += weight * (both & 31);
        }
    }
    if (format == MODEL_GREY) green = blue = red;
    if (format >= MODEL_RGB565)
        red = 8 * red + 7 * red / 31, green = 4 * green + green / 21, blue = 8 * blue + 7 * blue / 31;
    colours[0] = (red + total / 2) / total, colours[1] = (green + total / 2) / total;
    colours[2] = (blue + total / 2) / total;
}

/* Crops a camera's frame to its centre, scales it and matches its colours, as `boldsam predict` does,
 * and writes that to `input`. It uses no floats. Returns 0, or MODEL_BAD_INPUT for an unknown format,
 * a side that is not from 1 to 4096, or a frame that must shrink over 128 times. */
static inline int model_frame(const uint8_t *frame, int32_t width, int32_t height, int format,
                              model_input_t *input) {
    const int32_t pixel_bytes = format == MODEL_GREY ? 1 : format == MODEL_RGB888 ? 3 : 2;
    int32_t scale[2], rows[2], columns[2], reach, x, y, row, at;
    if (width < 1 || width > 4096 || height < 1 || height > 4096) return MODEL_BAD_INPUT;
    scale[0] = width, scale[1] = MODEL_WIDTH; /* A fraction: frame's pixels for each of the input's. */
    if (height * MODEL_WIDTH < width * MODEL_HEIGHT) scale[0] = height, scale[1] = MODEL_HEIGHT;
    if (scale[0] > 128 * scale[1] || (unsigned)format > MODEL_RGB565_SWAPPED) return MODEL_BAD_INPUT;
    reach = scale[0] > scale[1] ? 256 * scale[0] / scale[1] : 256;
    for (y = 0; y < MODEL_HEIGHT; y++) {
        const int32_t middle = model_frame_span(y, MODEL_HEIGHT, height, scale, reach, rows);
        for (x = 0; x < MODEL_WIDTH; x++) {
            const int32_t centre = model_frame_span(x, MODEL_WIDTH, width, scale, reach, columns);
            uint32_t sums[3] = {0, 0, 0}, colours[3], total = 0;
            for (row = rows[0]; row < rows[1]; row++) {
                const int32_t away = 256 * row - middle;
                const uint32_t weight = (uint32_t)(reach - (away < 0 ? -away : away));
                model_frame_mean(frame + row * width * pixel_bytes, format, columns, centre, reach,
                                 colours);
                for (at = 0; at < 3; at++) sums[at] += weight * colours[at];
                total += weight;
            }
            for (at = 0; at < 3; at++) sums[at] = (sums[at] + total / 2) / total;
            if (MODEL_CHANNELS == 1)
                sums[0] = (19595 * sums[0] + 38470 * sums[1] + 7471 * sums[2] + 32768) >> 16;
            for (at = 0; at < MODEL_CHANNELS; at++) *input++ = (model_input_t)sums[at];
        }
    }
    return 0;
}
