"""Clips of sound, stored as int16 arrays of [samples] at the model's rate."""
