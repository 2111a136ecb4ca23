// Answers for each frame of an OV767X camera, as on the Arduino Tiny Machine Learning Kit.
// It needs the library Arduino_OV767X.

#include <Arduino_OV767X.h>

#include "model.h"

const int WIDTH = 160, HEIGHT = 120;

static uint8_t frame[2L * WIDTH * HEIGHT];
static model_input_t input[MODEL_INPUT_SIZE];
static uint64_t arena[MODEL_ARENA_BYTES / 8];

void setup() {
  Serial.begin(9600);
  if (!Camera.begin(QQVGA, RGB565, 1)) Serial.println("The camera does not start.");
}

void loop() {
  float outputs[MODEL_OUTPUT_SIZE];
  Camera.readFrame(frame);
  model_frame(frame, WIDTH, HEIGHT, MODEL_RGB565, input);
  const int best = model_run(input, outputs, arena);
  if (best < 0) Serial.println("(no class)");
  else if (MODEL_OUTPUT_SIZE > 1) Serial.println(model_classes[best]);
  else Serial.println(outputs[0], 4);  // A measurement, or an anomaly's score.
}
