// A camera that sees stdin.

enum { QQVGA, RGB565 };

struct Sensor {
  int begin(int, int, int) { return 1; }
  void readFrame(void *frame) {
    if (fread(frame, 2 * 160 * 120, 1, stdin) != 1) exit(0);
  }
} Camera;
