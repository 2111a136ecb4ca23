"""Examples whose inputs are exactly equal. A model that trains on one has seen them all."""

import hashlib
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from boldsam.data._examples import Data, Examples
from boldsam.inputs.standardization import chunks

_SHARE_WORTH_A_WORD = 0.01


def hashes(contents: Iterable[Any]) -> np.ndarray:
    digests = (hashlib.sha256(content).digest()[:7] for content in contents)
    return np.fromiter(map(int.from_bytes, digests), np.int64)


def fingerprints(inputs: Any) -> np.ndarray:
    """A number for each input, which its copies share."""
    # Adding 0 turns −0.0 into 0.0.
    return hashes(x.tobytes() for chunk in chunks(inputs) for x in chunk + chunk.dtype.type(0))


def originals(inputs: Any) -> np.ndarray:
    """For each input, the position of the first that equals it."""
    _, firsts, numbers = np.unique(fingerprints(inputs), True, True)
    return firsts[numbers]


def inseparable(examples: Examples) -> np.ndarray | None:
    """Groups that also hold each input's copies, or the examples' own if there are no copies.

    An input that most groups share, such as a sensor's reading at rest, ties none of them.
    """
    marks, groups = fingerprints(examples.inputs), examples.groups
    distinct, numbers = np.unique(marks, return_inverse=True)
    if len(distinct) == len(marks):
        return groups
    if groups is None:
        return marks
    from scipy.sparse import coo_array, csgraph

    own = np.unique(groups, return_inverse=True)[1]
    size = own.max() + 1 + len(distinct)
    links = coo_array((np.ones(len(own)), (own, size - 1 - numbers)), (size, size))
    tied = csgraph.connected_components(links, directed=False)[1][own]
    return tied if np.bincount(tied).max() <= len(tied) / 2 else groups


def warn_of_copies(data: Data) -> None:
    train, test = fingerprints(data.train.inputs), fingerprints(data.test.inputs)
    if (seen := np.isin(test, train).sum()) >= _SHARE_WORTH_A_WORD * len(test):
        warnings.warn(
            f"{seen:,} of the {len(test):,} test examples have a copy in the training data, so "
            "the test scores may be too good",
            stacklevel=6,
        )
    if 2 * (distinct := len(np.unique(train))) <= len(train):
        warnings.warn(
            f"only {distinct:,} of the {len(train):,} training examples differ, and copies stay "
            "on one side of each split. If they are equal by chance, as rows of a few codes are, "
            "set copies = apart",
            stacklevel=6,
        )
