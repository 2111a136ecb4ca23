"""Random numbers for a batch, in which each image has a stream of its own."""

from collections.abc import Sequence

import numpy as np


class Draws:
    """Draws random numbers for a batch, from a separate stream for each image.

    So an image's corruption depends on the seed and its position, and on no other image.
    """

    def __init__(self, seed: Sequence[int], positions: range) -> None:
        self.generators = [np.random.default_rng([*seed, position]) for position in positions]

    def normal(self, *shape: int) -> np.ndarray:
        return np.stack([g.standard_normal(shape, np.float32) for g in self.generators])

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        return low + (high - low) * np.stack([g.random(shape, np.float32) for g in self.generators])
