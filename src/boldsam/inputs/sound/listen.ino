// Prints each word or class that a PDM microphone hears, as on an Arduino Nano 33 BLE Sense.

#include <PDM.h>

#include "model.h"

const long MICROPHONE_RATE = 16000;
const int AVERAGED = MICROPHONE_RATE / MODEL_SAMPLE_RATE;
const int BLOCK = 512;  // Samples. The library hands over 1,024 bytes at a time.

static model_stream stream;
static int16_t block[BLOCK];
static volatile int filled;

void onSamples() { filled = PDM.read(block, sizeof block) / 2; }

void setup() {
  Serial.begin(9600);
  model_start(&stream);
  PDM.setBufferSize(sizeof block);
  PDM.onReceive(onSamples);
  if (!PDM.begin(1, MICROPHONE_RATE)) Serial.println("The microphone does not start.");
}

// A block lasts 32 ms, and must be pushed before the next one comes.
void loop() {
  const int count = filled / AVERAGED;
  if (!count) return;
  filled = 0;
  for (int at = 0; AVERAGED == 2 && at < count; at++)
    block[at] = (int16_t)(((long)block[2 * at] + block[2 * at + 1]) / 2);
  int event = model_push(&stream, block, count);
  for (; event != MODEL_NO_EVENT; event = model_push(&stream, block, 0)) {
    if (MODEL_OUTPUT_SIZE == 1) Serial.println(stream.outputs[0], 4);  // An anomaly's score.
    else if (event >= 0) Serial.println(model_classes[event]);
  }
}
