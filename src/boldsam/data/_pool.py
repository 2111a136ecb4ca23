"""What a reader is asked for, and what it returns."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from boldsam._core.spelling import size_of
from boldsam.data._examples import Data, Examples, unread
from boldsam.data._rows import Spool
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
    """A source's examples, with the test ones last. `is_split_here` if it has no test part."""

    examples: Examples
    classes: Sequence[str]
    train_size: int
    is_split_here: bool = False
    columns: Sequence[str] | None = None

    @classmethod
    def of(cls, parts: Sequence[Examples], classes: Sequence[str]) -> Self:
        """From parts in memory, of which the last is the test data."""
        for part in parts[:-1]:
            Data(part, parts[-1], classes)  # For its checks.
        inputs, labels = [part.inputs for part in parts], [part.labels for part in parts]
        examples = Examples(np.concatenate(inputs), np.concatenate(labels))
        return cls(examples, classes, len(examples) - len(parts[-1]))

    def data(self) -> Data:
        whole, count = self.examples, self.train_size
        if self.is_split_here and not 0 < count < len(whole):
            unit = "examples" if whole.groups is None else "groups"
            raise InputError(f"there are too few {unit} in each class to set a fifth aside as test")
        train, test = whole.take(np.s_[:count]), whole.take(np.s_[count:])
        return Data(train, test, self.classes, columns=self.columns)


def pooled(
    examples: Examples,
    classes: Sequence[str],
    train_size: int,
    keys: Iterable[object] | None = None,
    columns: Sequence[str] | None = None,
) -> Pool:
    """With no test part, a fifth of each class becomes one, by a hash of each example's key.

    So no seed or image size moves it, and adding a few examples hardly does. Copies of one
    image stay together.
    """
    if 0 < train_size < len(examples):
        return Pool(examples, classes, train_size, False, columns)
    keys = range(len(examples)) if keys is None else keys
    priority = _hashes(str(key).encode(errors="replace") for key in keys)
    groups = examples.groups
    if groups is None:
        is_image = IMAGES.holds(examples.inputs)
        groups = _hashes(x.data for x in examples.inputs) if is_image else np.arange(len(examples))
    is_test = whole_groups(examples.labels, groups, priority, _TEST_SHARE)
    ordered = unread(examples, np.argsort(is_test, kind="stable"))
    inputs = Spool(examples.inputs.dtype, examples.inputs.shape[1:]).extend(ordered.inputs).finish()
    return Pool(replace(ordered, inputs=inputs), classes, int((~is_test).sum()), True, columns)


def _hashes(contents: Iterable[Any]) -> np.ndarray:
    digests = (hashlib.sha256(content).digest()[:7] for content in contents)
    return np.fromiter(map(int.from_bytes, digests), np.int64)
