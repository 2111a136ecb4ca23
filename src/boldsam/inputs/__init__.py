"""Decoding and preprocessing, shared by training and prediction. Internal, and free of torch."""
