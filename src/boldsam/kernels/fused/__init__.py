"""The kernels behind rounded gradients: whole layers, forward and backward, as LLVM stages."""
