/* Reads 16-bit samples at the model's rate from stdin, and prints a class for each window. */

#include <stdio.h>

#include "model.h"

static model_input_t samples[MODEL_INPUT_SIZE];
static uint64_t arena[MODEL_ARENA_BYTES / 8];

int main(void) {
    float outputs[MODEL_OUTPUT_SIZE];
    while (fread(samples, sizeof samples, 1, stdin) == 1) {
        int best = model_run(samples, outputs, arena);
        puts(best < 0 ? "(bad input)" : model_classes[best]);
    }
    return 0;
}
