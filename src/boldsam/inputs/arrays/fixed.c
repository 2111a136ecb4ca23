/* Standardises readings in whole numbers. They come as floats or in their channel's fixed point.
 *
 * A channel's scale is seven numbers: four limits and the centre in its fixed point, a factor, and
 * then 64 times its bits after the point plus the factor's shift. */

/* Returns reading number `at` in fixed point. */
BS_INLINE int32_t bs_reading(const int32_t *input, int32_t at, int are_floats, const int32_t *scale) {
    return are_floats ? bs_in_fixed_point((const float *)(const void *)input + at, scale[6] >> 6) : input[at];
}

/* Clips a reading to the inner two limits, and standardises it. Beyond the outer two it gives 0. */
BS_KERNEL int32_t bs_standard(int32_t x, const int32_t *scale) {
    if (x < scale[0] || x > scale[3]) return 0;
    x = (x < scale[1] ? scale[1] : x > scale[2] ? scale[2] : x) - scale[4];
    return ((int32_t)((int64_t)x * scale[5] >> ((scale[6] & 63) - 1)) + 1) >> 1;
}

BS_INLINE int32_t bs_standard_at(const int32_t *input, int32_t at, int are_floats, const int32_t *scale) {
    return bs_standard(bs_reading(input, at, are_floats, scale), scale);
}
