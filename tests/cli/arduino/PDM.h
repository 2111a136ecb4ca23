// A microphone that hears stdin, and a main that runs the sketch until that ends.

struct {
  void (*handler)();
  void onReceive(void (*own)()) { handler = own; }
  int begin(int, long) { return 1; }
  int read(void *block, size_t size) { return fread(block, 1, size < 80 ? size : 80, stdin); }
} PDM;

int main() {
  for (setup(); !feof(stdin); loop()) PDM.handler();
}
