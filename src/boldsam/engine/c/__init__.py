"""The C back end, which writes a model as C99 for any CPU, tuned for a Cortex-M4."""
