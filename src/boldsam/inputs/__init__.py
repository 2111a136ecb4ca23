"""The kinds of input, one folder each. Internal, and only augmentation needs torch."""
