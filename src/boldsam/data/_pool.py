"""What a reader is asked for, and what it returns."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from boldsam._core.spelling import size_of
from boldsam.data._examples import Data, Examples, joined, unread
from boldsam.data._rows import Rows, Spool
from boldsam.data._split import whole_groups
from boldsam.errors import InputError
from boldsam.inputs.kinds import IMAGES

READING_KEYS = ("image_size", "label", "group", "ignore")

_TEST_SHARE = 0.2


class Reading(NamedTuple):
    image_size: tuple[int, int] | None = None  # Height and width.
    label: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()
    # A trained model's input shape, which image files are fitted to, and its columns.
    like: tuple[int, ...] | None = None
    columns: tuple[str, ...] | None = None

    @property
    def is_scoring(self) -> bool:
        return bool(self.like or self.columns)

    def refuse_columns(self, source: object, allowed: str = "") -> None:
        for key in ("label", "group", "ignore"):
            if getattr(self, key) and key != allowed and not self.is_scoring:
                raise InputError(
                    f"{key} names a table's column, and {source} is no CSV: leave it out"
                )


def reading_of(
    image_size: int | str | None = None,
    label: str | None = None,
    group: str | None = None,
    ignore: str | Iterable[str] = (),
) -> Reading:
    """From the options as people type them."""
    size = None if image_size is None else size_of(image_size)
    return Reading(size, label, group, (ignore,) if isinstance(ignore, str) else tuple(ignore))


@dataclass(frozen=True, eq=False)
class Pool:
    """All of a source's examples. `is_split_here` if the source itself has no test part."""

    examples: Examples
    classes: Sequence[str]
    is_test: np.ndarray
    is_split_here: bool = False
    columns: Sequence[str] | None = None

    @classmethod
    def of(cls, data: Data) -> Self:
        examples = joined([data.train, data.test])
        return cls(examples, data.classes, np.arange(len(examples)) >= len(data.train))

    def order(self) -> np.ndarray:
        """The training examples, and then the test ones."""
        return np.argsort(self.is_test, kind="stable")

    def data(self) -> Data:
        count, order = int((~self.is_test).sum()), self.order()
        if self.is_split_here and not 0 < count < len(order):
            unit = "examples" if self.examples.groups is None else "groups"
            raise InputError(f"there are too few {unit} in each class to set a fifth aside as test")
        inputs = self.examples.inputs
        if self.is_test[:count].any():
            inputs = Spool(inputs.dtype, inputs.shape[1:]).extend(Rows(inputs, order)).finish()
        parts = (slice(count), slice(count, None))
        train, test = (replace(unread(self.examples, order[p]), inputs=inputs[p]) for p in parts)
        return Data(train, test, self.classes, columns=self.columns)


def pooled(
    examples: Examples,
    classes: Sequence[str],
    is_test: np.ndarray,
    keys: Iterable[object] | None = None,
    columns: Sequence[str] | None = None,
) -> Pool:
    """With no test part, a fifth of each class becomes one, by a hash of each example's key.

    So no seed or image size moves it, and adding a few examples hardly does. Copies of one
    image stay together.
    """
    if is_test.any() and not is_test.all():
        return Pool(examples, classes, is_test, False, columns)
    keys = range(len(examples)) if keys is None else keys
    priority = _hashes(str(key).encode(errors="replace") for key in keys)
    groups = examples.groups
    if groups is None:
        is_image = IMAGES.holds(examples.inputs)
        groups = _hashes(x.data for x in examples.inputs) if is_image else np.arange(len(examples))
    is_test = whole_groups(examples.labels, groups, priority, _TEST_SHARE)
    return Pool(examples, classes, is_test, True, columns)


def _hashes(contents: Iterable[Any]) -> np.ndarray:
    digests = (hashlib.sha256(content).digest()[:7] for content in contents)
    return np.fromiter(map(int.from_bytes, digests), np.int64)
