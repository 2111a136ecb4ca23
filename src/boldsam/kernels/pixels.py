"""Moving and mirroring a batch of images."""

import numpy as np

from boldsam.kernels._compile import kernel


@kernel
def pick_pixels(images: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Set out[n, r, c] = images[n, rows[n, r], columns[n, c]], for [n, height, width, channels]."""
    count, height, width, channels = images.shape
    sources = np.empty(width * channels, np.uint32)
    for image in range(count):
        for column in range(width):
            for channel in range(channels):
                sources[column * channels + channel] = columns[image, column] * channels + channel
        for row in range(height):
            source, target = images[image, rows[image, row]].ravel(), out[image, row].ravel()
            for index in range(sources.size):
                target[index] = source[sources[index]]
