"""What a reader returns, and setting a test part aside in that."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, Facts, copied, named
from boldsam.sources.cells import name_of
from boldsam.sources.reading import Reading
from boldsam.splits.dealing import strata
from boldsam.splits.marks import hashes


@dataclass(frozen=True, eq=False)
class Pool(Facts):
    """All of a source's examples, with the test ones last.

    `is_split_here` says that the source had no test part, so that we chose one.
    """

    examples: Examples
    classes: Sequence[str]
    train_size: int
    is_split_here: bool = False
    unused: int = 0  # So many examples, at the start, overlap test ones and are in neither part.

    @classmethod
    def of(cls, parts: Sequence[Examples], classes: Sequence[str]) -> Self:
        """Join parts in memory into a pool. The last part is the test data."""
        for part in parts[:-1]:
            BaseData(part, parts[-1], classes)  # For its checks.
        inputs, labels = [part.inputs for part in parts], [part.labels for part in parts]
        examples = Examples(np.concatenate(inputs), np.concatenate(labels))
        return cls(examples, classes, len(examples) - len(parts[-1]))

    @property
    def some_inputs(self) -> np.ndarray:
        return self.examples.inputs


class Found(NamedTuple):
    """The files that a reader has found at a path, and a function to read them if not cached."""

    source: Path
    files: list[Path]
    reading: Reading
    decode: Callable[[], Any]


def pooled(whole: Pool, reading: Reading, keys: Iterable[object] | None = None) -> Pool:
    """Give a pool a test part if it has none: the named groups, or a fifth of each class.

    A hash of each example's key chooses the fifth. So no seed or image size changes it, and adding
    a few examples hardly does.
    """
    names, rows = whole.examples.groups, np.arange(len(whole.examples))
    if names is not None:
        distinct, numbers = np.unique(names, return_inverse=True)
        whole = replace(whole, examples=replace(whole.examples, groups=numbers))
        whole = replace(whole, group_names=distinct.tolist() if names.dtype.kind == "U" else None)
    examples, has_test_part = whole.examples, 0 < whole.train_size < len(rows)
    if reading.test_groups:
        if has_test_part:
            raise InputError("the data has a test part of its own: leave out test_groups")
        is_test, classes = _named_groups(names, reading), strata(examples.labels)
        for new in np.setdiff1d(classes, classes[~is_test])[:1]:
            warnings.warn(
                f"the class {whole.classes[new]!r} is in the test groups alone, so every example "
                "of it will count as an error",
                stacklevel=2,
            )
        return with_test_last(whole, is_test)
    if has_test_part:
        return whole
    priority = hashes(str(key).encode(errors="replace") for key in (rows if keys is None else keys))
    is_test, is_unused, groups = reading.rules.test_part(examples, priority, reading.copies)
    whole = replace(whole, examples=replace(examples, groups=groups))
    return with_test_last(whole, is_test, is_unused)


def _named_groups(names: np.ndarray | None, reading: Reading) -> np.ndarray:
    """Return a mask of the examples in the groups that `test_groups` names."""
    if names is None or names.dtype.kind != "U":
        raise InputError("test_groups names groups: say where they stand, with --group")
    known, wanted = np.unique(names).tolist(), list(map(name_of, reading.test_groups))
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(f"there is no group {unknown[0]!r}: the groups are {listed(known)}")
    if (is_test := np.isin(names, wanted)).all():
        raise InputError("test_groups names every group: leave some to train on")
    return is_test


def with_test_last(whole: Pool, is_test: np.ndarray, is_unused: Any = False) -> Pool:
    """Reorder a pool: first any examples that overlap test ones, then training, then test ones."""
    sides = np.where(is_unused, -1, is_test)
    ordered = copied(named(whole.examples), np.argsort(sides, kind="stable"))
    sizes: dict[str, Any] = {"train_size": int((sides < 1).sum()), "unused": int((sides < 0).sum())}
    return replace(whole, examples=ordered, is_split_here=True, **sizes)
