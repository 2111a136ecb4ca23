"""Machine code for one model: LLVM vector operations, with the model's sizes as constants."""
