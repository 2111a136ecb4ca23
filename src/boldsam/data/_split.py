"""Seeded validation splits, subsets and label noise."""

import numpy as np

from boldsam.data._examples import Data, Examples
from boldsam.errors import InputError

_HOLDOUT_STREAM = 1


def split(
    data: Data,
    validation: float = 0.1,
    *,
    train_size: int | None = None,
    label_noise: float = 0.0,
    seed: int = 0,
) -> tuple[Examples, Examples]:
    """Divide the training data into (training, validation) examples, each stratified by class.

    Args:
        data: Only its training part is read.
        validation: The share held out. These labels get no noise.
        train_size: How many of the rest to keep. A smaller subset lies within a larger one.
        label_noise: The share of the kept labels that are drawn again, uniformly from all the
            classes, so one in `len(data.classes)` of them comes out unchanged.
        seed: Fixes all three choices.
    """
    if not 0 <= validation < 1:
        raise InputError(f"validation must be a share from 0 to below 1, not {validation}")
    if not 0 <= label_noise <= 1:
        raise InputError(f"label_noise must be a share from 0 to 1, not {label_noise}")
    generator = np.random.default_rng(seed)
    labels = data.train.labels
    order = _interleaved(labels, generator)
    held, rest = np.split(order, [round(validation * len(labels))])
    if train_size is not None and not 1 <= train_size <= len(rest):
        raise InputError(
            f"train_size must be from 1 to the {len(rest)} examples left after the validation "
            f"split, not {train_size}"
        )
    train = data.train.take(rest[_interleaved(labels[rest], generator)][:train_size])
    noisy = generator.permutation(len(train))[: round(label_noise * len(train))]
    train.labels[noisy] = generator.integers(len(data.classes), size=len(noisy))
    return train, data.train.take(held)


def held_out_indices(count: int, share: float, seed: int) -> np.ndarray:
    """Ascending, uniformly at random and blind to the labels, as a certificate needs.

    Stored runs repeat this draw, so it takes uniform numbers alone, which NumPy keeps stable.
    """
    size = round(share * count)
    if share and not 0 < size < count:
        raise InputError(f"holdout = {share} of {count} examples leaves one of the two parts empty")
    order = np.random.Generator(np.random.PCG64([seed, 0, _HOLDOUT_STREAM])).random(count)
    return np.sort(order.argsort(kind="stable")[:size])


def _interleaved(labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A random order in which every prefix holds each class in proportion."""
    shuffled = generator.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    sorted_labels = labels[by_class]
    rank = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[sorted_labels]
    return by_class[
        np.lexsort((generator.random(len(labels)), (rank + 0.5) / sizes[sorted_labels]))
    ]
