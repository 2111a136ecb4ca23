/* Reads 16-bit samples at the model's rate from stdin, and prints each event. That is a word for a
 * model that listens, and for any other the class of each window. */

#include <stdio.h>

#include "model.h"

static model_stream stream;

int main(void) {
    model_input_t block[256];
    size_t count;
    model_start(&stream);
    while ((count = fread(block, sizeof *block, sizeof block / sizeof *block, stdin)) > 0) {
        int event = model_push(&stream, block, count);
        for (; event != MODEL_NO_EVENT; event = model_push(&stream, block, 0))
            puts(event < 0 ? "(no class)" : model_classes[event]);
        fflush(stdout);
    }
    return 0;
}
