"""The C back end: a plan's stages as C99 for any CPU, tuned for a Cortex-M4."""
