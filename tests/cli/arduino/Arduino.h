// As much of Arduino as the sketch uses, for a desktop.
#include <stdint.h>
#include <stdio.h>

struct {
  void begin(long) {}
  void println(const char *line) { puts(line); }
} Serial;

void setup(), loop();
