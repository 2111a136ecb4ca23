"""Random numbers for a batch, in which each image has a stream of its own."""

from collections.abc import Callable, Sequence

import numpy as np


class Draws:
    """An image's corruption thus follows from the seed and its position, whatever the others."""

    def __init__(self, seed: Sequence[int], positions: range) -> None:
        self.generators = [np.random.default_rng([*seed, position]) for position in positions]

    def _each(self, draw: Callable[[np.random.Generator], np.ndarray]) -> np.ndarray:
        return np.stack([draw(generator) for generator in self.generators])

    def normal(self, *shape: int) -> np.ndarray:
        return self._each(lambda generator: generator.standard_normal(shape, np.float32))

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        return low + (high - low) * self._each(lambda g: g.random(shape, np.float32))
