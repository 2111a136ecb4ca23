/* Writes the softmax of one pixel's channels, which lie `step` apart, to `out`, or its logarithm if
 * `is_log`. */

BS_KERNEL void bs_softmax(const float *x, int32_t channels, int32_t step, int is_log, float *out) {
    float most = x[0], total = 0;
    int32_t at;
    for (at = 1; at < channels; at++) most = x[at * step] > most ? x[at * step] : most;
    for (at = 0; at < channels; at++) total += out[at] = expf(x[at * step] - most);
    if (is_log) total = logf(total);
    for (at = 0; at < channels; at++) out[at] = is_log ? x[at * step] - most - total : out[at] / total;
}
