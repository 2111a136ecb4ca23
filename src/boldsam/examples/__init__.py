"""Labelled examples, and arrays of them that stay on disk. Internal, and free of torch."""
