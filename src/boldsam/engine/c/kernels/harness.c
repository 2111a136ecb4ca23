/* Runs a model on each input in inputs.bin, and writes its outputs to outputs.bin. On an emulated
 * board it also prints the instructions of each stage and input, and the stack that was used. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef COUNTS_INSTRUCTIONS
#define TIMER ((volatile uint32_t *)0x40000000) /* Its control, its value and its reload. */
#define PAINTED 4096                            /* Words of the stack. */
#define PAINT 0x5AFE57ACu
static uint32_t ticks[STAGES], before;
#define BS_AFTER_STAGE(stage)           \
    do {                                \
        uint32_t now = TIMER[1];        \
        ticks[stage] += before - now;   \
        before = now;                   \
    } while (0)
#endif

#include MODEL_FILE

#ifdef STACK_TOP
extern void _start(void);

static void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* Turns the FPU on. */
    __asm__ volatile("dsb\n isb");
#endif
    _start();
}

static void fault(void) { _Exit(3); }

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*handlers[3])(void);
} vectors = {STACK_TOP, {reset, fault, fault}};
#endif

static INPUT_TYPE input[INPUT_SIZE];
static float outputs[OUTPUT_SIZE];
static uint64_t arena[ARENA_BYTES / 8];
static int (*volatile run)(const INPUT_TYPE *, float *, void *) = RUN;

int main(void) {
    FILE *inputs = fopen("inputs.bin", "rb"), *results = fopen("outputs.bin", "wb");
    if (!inputs || !results) return 2;
    while (fread(input, sizeof input, 1, inputs) == 1) {
        float best;
        memset(arena, 0xFF, sizeof arena); /* Nothing may count on what the arena held. */
#ifdef COUNTS_INSTRUCTIONS
        volatile uint32_t *stack;
        int at;
        __asm__ volatile("mov %0, sp" : "=r"(stack));
        for (at = 1; at <= PAINTED; at++) stack[-at] = PAINT;
        TIMER[0] = 0, TIMER[2] = TIMER[1] = UINT32_MAX, TIMER[0] = 1;
        before = TIMER[1];
#endif
        best = (float)run(input, outputs, arena);
#ifdef COUNTS_INSTRUCTIONS
        for (at = PAINTED; at && stack[-at] == PAINT; at--) {}
        printf("%d", 4 * at);
        for (at = 0; at < STAGES; ticks[at++] = 0) printf(" %lu", (unsigned long)ticks[at]);
        printf("\n");
#endif
        fwrite(&best, sizeof best, 1, results);
        fwrite(outputs, sizeof outputs, 1, results);
    }
    return fclose(inputs) || fclose(results);
}
