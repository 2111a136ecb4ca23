// As much of Arduino as the sketches use, for a desktop. A sketch ends when its stdin does.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct Line {
  void begin(long) {}
  void println(const char *line) { puts(line); }
  void println(float number, int digits) { printf("%.*f\n", digits, number); }
  int read() { return getchar(); }
  int peek() {
    if (ungetc(getchar(), stdin) == EOF) exit(0);
    return ungetc(getchar(), stdin);
  }
  float parseFloat() {
    float number;
    return scanf("%f", &number) == 1 ? number : 0;
  }
} Serial;

void setup(), loop();
