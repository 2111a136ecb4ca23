// A microphone that hears stdin, and a main that runs the sketch until that ends. As in the library,
// each block replaces what was left unread of the one before.
#include <string.h>

struct {
  void (*handler)();
  char held[1024];
  size_t size = 512, left = 0;
  void onReceive(void (*own)()) { handler = own; }
  void setBufferSize(size_t bytes) { size = bytes; }
  int begin(int, long) { return 1; }
  int read(void *block, size_t room) {
    size_t count = left < room ? left : room;
    memcpy(block, held, count);
    left = 0;
    return count;
  }
} PDM;

int main() {
  for (setup(); (PDM.left = fread(PDM.held, 1, PDM.size, stdin)) > 0; loop()) PDM.handler();
}
