"""What a reader is asked for, and what it returns."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from boldsam.data._examples import Data, Examples
from boldsam.data._rows import Rows, Spool
from boldsam.data._split import whole_groups
from boldsam.errors import InputError
from boldsam.inputs.standardization import chunks
from boldsam.inputs.tables import tidy

_TEST_SHARE = 0.2
_MOST_LONE_CLASSES = 20

# A source's parts, by the names that people give them.
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
}


class Reading(NamedTuple):
    image_size: tuple[int, int] | None = None  # Height and width.
    label: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()
    # A trained model's input shape, which image files are fitted to, and its columns.
    like: tuple[int, ...] | None = None
    columns: tuple[str, ...] | None = None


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
        parts = data.train, data.test
        inputs, labels = np.concatenate([p.inputs for p in parts]), [p.labels for p in parts]
        is_test = np.arange(len(inputs)) >= len(data.train)
        return cls(Examples(inputs, np.concatenate(labels)), data.classes, is_test)

    def with_inputs(self, inputs: np.ndarray) -> Self:
        return replace(self, examples=replace(self.examples, inputs=inputs))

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
            spool = Spool(inputs.dtype, inputs.shape[1:])
            for chunk in chunks(Rows(inputs, order)):
                spool.extend(chunk)
            inputs = spool.finish()
        parts = (slice(count), slice(count, None))
        train, test = (self.examples._with(inputs[part], order[part]) for part in parts)
        return Data(train, test, self.classes, columns=self.columns)


def pooled(
    examples: Examples,
    classes: Sequence[str],
    is_test: np.ndarray,
    keys: Iterable[object] | None = None,
    columns: Sequence[str] | None = None,
) -> Pool:
    """With no test part, a fifth of each class becomes one, by a hash of each example's key.

    So no seed or image size moves it, and adding a few examples hardly does.
    """
    if is_test.any() and not is_test.all():
        return Pool(examples, classes, is_test, False, columns)
    digests = (
        hashlib.sha256(str(key).encode(errors="replace")).digest()[:7]
        for key in (range(len(examples)) if keys is None else keys)
    )
    priority = np.fromiter(map(int.from_bytes, digests), np.int64, len(examples))
    groups = np.arange(len(examples)) if examples.groups is None else examples.groups
    is_test = whole_groups(examples.labels, groups, priority, _TEST_SHARE)
    return Pool(examples, classes, is_test, True, columns)


def encoded(values: Sequence[Any], source: object) -> tuple[np.ndarray, list[str]]:
    """Class numbers and sorted names, for labels that are words or numbers. 1.0 is the class 1."""
    spelt = {value: re.sub(r"^(-?\d+)\.0*$", r"\1", tidy(str(value))) for value in set(values)}
    names = sorted(set(spelt.values()))
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
        names.sort(key=int)
    if len(names) > max(_MOST_LONE_CLASSES, len(values) / 2):
        raise InputError(
            f"{source} has {len(names):,} different labels for {len(values):,} examples: labels "
            "must be classes, not measurements or identifiers"
        )
    folded: dict[str, str] = {}
    for name in names:
        # Lone letters may well be the classes.
        if len(name) > 1 and (other := folded.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"{source} has both {other!r} and {name!r} as labels: spell it one way"
            )
    numbers = {name: at for at, name in enumerate(names)}
    return np.array([numbers[spelt[value]] for value in values], np.int64), names
