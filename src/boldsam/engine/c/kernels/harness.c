/* Runs a model on each input in inputs.bin, and writes its outputs to outputs.bin. On an emulated
 * board it also writes the stack that was used, and the ticks of each stage, to counts.bin. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef ON_BOARD
#define PAINTED 4096 /* Words of the stack. */
#define PAINT 0x5AFE57ACu
#ifdef __riscv
#define READ_CLOCK(now) __asm__ volatile(".insn i 0x73, 2, %0, x0, -1278" : "=r"(now)) /* minstret */
#elif defined(__ARM_ARCH_8M_MAIN__) /* Its board has only SysTick, whose 24 bits do for one row. */
#define TIMER ((volatile uint32_t *)0xE000E010) /* Its control, its reload and its value. */
#define START_CLOCK() TIMER[0] = 0, TIMER[1] = 0xFFFFFFu, TIMER[2] = 0, TIMER[0] = 5
#define READ_CLOCK(now) now = ~TIMER[2]
#define CLOCK_BITS 0xFFFFFFu
#define FIRST_STACK 0x20080000
#else
#define TIMER ((volatile uint32_t *)0x40000000) /* Its control, its value and its reload. */
#define START_CLOCK() TIMER[0] = 0, TIMER[2] = TIMER[1] = UINT32_MAX, TIMER[0] = 1
#define READ_CLOCK(now) now = ~TIMER[1]
#define FIRST_STACK 0x20400000
#endif
#ifndef CLOCK_BITS
#define CLOCK_BITS UINT32_MAX
#endif
static uint32_t counted[1 + STAGES], started;
#define BS_AFTER_STAGE(stage)                               \
    do {                                                    \
        uint32_t now;                                       \
        READ_CLOCK(now);                                    \
        counted[1 + stage] += (now - started) & CLOCK_BITS; \
        started = now;                                      \
    } while (0)
#endif

#include MODEL_FILE

#if defined(ON_BOARD) && defined(__arm__)
extern void _start(void);

static void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* Turns the FPU on. */
#endif
#ifdef __ARM_ARCH_6M__
    *(volatile uint32_t *)0xE000ED14 |= 8; /* Makes the board's M3 refuse unaligned words, as an M0 does. */
#endif
    __asm__ volatile("dsb\n isb");
    _start();
}

static void fault(void) { _Exit(3); }

__attribute__((section(".vectors"), used)) const struct {
    uint32_t stack;
    void (*handlers[3])(void);
} vectors = {FIRST_STACK, {reset, fault, fault}};
#endif

static INPUT_TYPE input[INPUT_SIZE];
static float outputs[OUTPUT_SIZE];
static uint64_t arena[ARENA_BYTES / 8];
static int (*volatile run)(const INPUT_TYPE *, float *, void *) = RUN;

int main(void) {
    FILE *inputs = fopen("inputs.bin", "rb"), *results = fopen("outputs.bin", "wb");
    FILE *counts = fopen("counts.bin", "wb");
    if (!inputs || !results || !counts) return 2;
    while (fread(input, sizeof input, 1, inputs) == 1) {
        float best;
#ifdef ON_BOARD
        volatile uint32_t *stack;
        int at;
#endif
        memset(arena, 0xFF, sizeof arena); /* Nothing may count on what the arena held. */
#ifdef ON_BOARD
        memset(counted, 0, sizeof counted);
#ifdef __riscv
        __asm__ volatile("mv %0, sp" : "=r"(stack));
#else
        __asm__ volatile("mov %0, sp" : "=r"(stack));
        START_CLOCK();
#endif
        for (at = 1; at <= PAINTED; at++) stack[-at] = PAINT;
        READ_CLOCK(started);
#endif
        best = (float)run(input, outputs, arena);
#ifdef ON_BOARD
        for (at = PAINTED; at && stack[-at] == PAINT; at--) {}
        counted[0] = 4 * (uint32_t)at;
        fwrite(counted, sizeof counted, 1, counts);
#endif
        fwrite(&best, sizeof best, 1, results);
        fwrite(outputs, sizeof outputs, 1, results);
    }
    return fclose(inputs) || fclose(results) || fclose(counts);
}
