// Answers for each MODEL_INPUT_SIZE numbers that come over the serial line, with spaces or commas
// between them. The library's header gives their order. Put your sensor in place of `reading`.

#include "model.h"

static model_input_t input[MODEL_INPUT_SIZE];
static uint64_t arena[MODEL_ARENA_BYTES / 8];

static model_input_t reading() {
  for (int next; (next = Serial.peek()) != '-' && next != '.' && (next < '0' || next > '9');)
    if (next >= 0) Serial.read();
  return (model_input_t)Serial.parseFloat();
}

void setup() { Serial.begin(9600); }

void loop() {
  float outputs[MODEL_OUTPUT_SIZE];
  for (long at = 0; at < MODEL_INPUT_SIZE; at++) input[at] = reading();
  const int best = model_run(input, outputs, arena);
  if (best < 0) Serial.println("(no class)");
  else if (MODEL_OUTPUT_SIZE > 1) Serial.println(model_classes[best]);
  else Serial.println(outputs[0], 4);  // A measurement, or an anomaly's score.
}
