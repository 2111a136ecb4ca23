"""Dividing examples into parts, so that no near copy crosses. Internal, and free of torch."""
