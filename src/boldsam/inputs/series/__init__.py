"""A sensor's series, stored as windows of floats that have an axis of time and one of channels."""
