"""Images, stored as uint8 arrays of [height, width, channels]."""
