"""CPU kernels on NumPy arrays. Internal: nothing here is public API, and nothing imports torch."""
