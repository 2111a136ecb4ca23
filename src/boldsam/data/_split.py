"""Seeded validation splits, subsets and label noise."""

import numpy as np

from boldsam.data._copies import inseparable
from boldsam.data._examples import Data, Examples, unread
from boldsam.errors import InputError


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
        data: Only its training part is read. Copies of an input stay together, as do `groups`.
        validation: The share held out. These labels get no noise.
        train_size: How many of the rest to keep. A smaller subset lies within a larger one.
        label_noise: The share of the kept labels that are drawn again, uniformly from all the
            classes, so one in `len(data.classes)` of them comes out unchanged.
        seed: Fixes all three choices.
    """
    shares = validation, train_size, label_noise
    parts = split_unread(data.train, inseparable(data.train), len(data.classes), *shares, seed)
    train, held = (part.take(np.arange(len(part))) for part in parts)
    return train, held


def split_unread(
    examples: Examples,
    groups: np.ndarray | None,
    classes: int,
    validation: float,
    train_size: int | None,
    label_noise: float,
    seed: int,
) -> tuple[Examples, Examples]:
    """As `split`, with inputs that stay where they are until a batch is taken."""
    if not 0 <= validation < 1:
        raise InputError(f"validation must be a share from 0 to below 1, not {validation}")
    if label_noise and examples.labels.dtype.kind == "f":
        raise InputError("label_noise redraws classes, and regression has none: leave it out")
    if not 0 <= label_noise <= 1:
        raise InputError(f"label_noise must be a share from 0 to 1, not {label_noise}")
    generator = np.random.default_rng(seed)
    labels = strata(examples.labels)
    order = stratified_rows(labels, generator)
    if groups is None:
        held, rest = np.split(order, [round(validation * len(labels))])
    else:
        is_held = whole_groups(labels, groups, generator.random(len(labels)), validation)
        held, rest = order[is_held[order]], order[~is_held[order]]
    if train_size is not None and not 1 <= train_size <= len(rest):
        raise InputError(
            f"train_size must be from 1 to the {len(rest)} examples left after the validation "
            f"split, not {train_size}"
        )
    train = unread(examples, rest[stratified_rows(labels[rest], generator)][:train_size])
    noisy = generator.permutation(len(train))[: round(label_noise * len(train))]
    train.labels[noisy] = generator.integers(classes, size=len(noisy))
    return train, unread(examples, held)


def strata(labels: np.ndarray) -> np.ndarray:
    """Measurements are split as one class."""
    return np.zeros(len(labels), np.int64) if labels.dtype.kind == "f" else labels


def whole_groups(
    labels: np.ndarray, groups: np.ndarray, priority: np.ndarray, share: float
) -> np.ndarray:
    """A mask of about this share of each class, which divides no group and takes no class whole.

    A group counts for its commonest class, and has the priority of its first example.
    """
    _, firsts, numbers, sizes = np.unique(groups, True, True, True)
    span = int(labels.max()) + 1
    pairs, counts = np.unique(numbers * span + labels, return_counts=True)
    main = np.zeros(len(sizes), np.int64)
    for pair in pairs[np.argsort(counts, kind="stable")].tolist():
        main[pair // span] = pair % span
    is_taken, owed = np.zeros(len(sizes), bool), 0.0
    order = np.lexsort((priority[firsts], main))
    for own in np.split(order, np.flatnonzero(np.diff(main[order])) + 1):
        owed += share * sizes[own].sum()
        middles = sizes[own].cumsum() - sizes[own] / 2
        taken = own[:-1][middles[:-1] < owed]
        is_taken[taken] = True
        # What rounding left over passes to the next class, but never more than one group's worth.
        owed = min(owed - sizes[taken].sum(), sizes[own].mean())
    for label in np.setdiff1d(labels, labels[~is_taken[numbers]]):
        is_taken[np.bincount(numbers[labels == label]).argmax()] = False
    return is_taken[numbers]


def balanced(order: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """At least as many indices, with an equal count for each class: its first, or all in turn."""
    by_class = [order[labels[order] == label] for label in np.unique(labels)]
    return np.concatenate([np.resize(own, -(-len(order) // len(by_class))) for own in by_class])


def stratified_rows(labels: np.ndarray, seed: int | np.random.Generator = 0) -> np.ndarray:
    """A random order, of which every stretch holds each class in about its proportion."""
    generator = np.random.default_rng(seed)
    shuffled = generator.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    sorted_labels = labels[by_class]
    rank = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[sorted_labels]
    return by_class[
        np.lexsort((generator.random(len(labels)), (rank + 0.5) / sizes[sorted_labels]))
    ]
