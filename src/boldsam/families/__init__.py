"""The built-in architectures. Each file has a family's blocks, sizes and training defaults."""
