"""Generates machine code for one model through LLVM, with the model's sizes as constants."""
