// Names what a PDM microphone hears, four times a window, as on an Arduino Nano 33 BLE Sense.
// First: boldsam export RUN --out listen/model.c

#include <PDM.h>

#include "model.h"

const int MICROPHONE_RATE = 16000;
const int AVERAGED = MICROPHONE_RATE / MODEL_SAMPLE_RATE;
const int HOP = MODEL_INPUT_SIZE / 4;
const int QUIET = 500;  // The model names a class for anything, so it is not asked about silence.

static int16_t ring[MODEL_INPUT_SIZE], window[MODEL_INPUT_SIZE];
static uint64_t arena[MODEL_ARENA_BYTES / 8];
static volatile int next, fresh;

void onSamples() {
  static int16_t block[256];
  static long sum;
  static int count;
  int length = PDM.read(block, sizeof block) / 2;
  for (int at = 0; at < length; at++) {
    sum += block[at];
    if (++count < AVERAGED) continue;
    ring[next] = sum / AVERAGED;
    next = (next + 1) % MODEL_INPUT_SIZE;
    fresh = fresh + 1;
    sum = count = 0;
  }
}

void setup() {
  Serial.begin(9600);
  PDM.onReceive(onSamples);
  if (!PDM.begin(1, MICROPHONE_RATE)) Serial.println("The microphone does not start.");
}

void loop() {
  if (fresh < HOP) return;
  int peak = 0;
  noInterrupts();
  for (int at = 0; at < MODEL_INPUT_SIZE; at++) window[at] = ring[(next + at) % MODEL_INPUT_SIZE];
  fresh = 0;
  interrupts();
  for (int at = 0; at < MODEL_INPUT_SIZE; at++)
    if (window[at] > peak) peak = window[at];
  if (peak < QUIET) return;
  float outputs[MODEL_OUTPUT_SIZE];
  int best = model_run(window, outputs, arena);
  if (best >= 0) Serial.println(model_classes[best]);
}
