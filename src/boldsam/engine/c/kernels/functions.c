/* The activation functions that need <math.h>. */

BS_INLINE float bs_sigmoid(float x) { return 1 / (1 + expf(-x)); }

BS_INLINE float bs_silu(float x) { return x * bs_sigmoid(x); }

BS_INLINE float bs_tanh(float x) { return tanhf(x); }

BS_INLINE float bs_gelu(float x) { return 0.5f * x * erfcf(-0.70710678f * x); }

BS_INLINE float bs_gelu_tanh(float x) {
    return x * bs_sigmoid(1.5957691f * x * (1 + 0.044715f * x * x));
}
