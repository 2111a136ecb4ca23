"""What a reader is asked for, and what it returns."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from boldsam._core.spelling import size_of
from boldsam.errors import InputError
from boldsam.examples.labelled import Data, Examples, unread
from boldsam.examples.rows import Spool
from boldsam.inputs.images.standardization import Range
from boldsam.migrations.readers import earlier_test_part
from boldsam.sources.table import listed, name_of
from boldsam.splits.dealing import strata
from boldsam.splits.division import set_test_aside
from boldsam.splits.marks import hashes
from boldsam.tasks import task_for

READING_KEYS: tuple[str, ...] = (
    "image_size",
    "label",
    "group",
    "ignore",
    "copies",
    "reader",
    "task",
)
READING_KEYS += ("window", "hop", "test_groups", "categorical", "no_header", "time")


class Reading(NamedTuple):
    image_size: tuple[int, int] | None = None  # Height and width.
    label: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()
    copies: str = "together"
    reader: int = 3
    task: str | None = None
    window: float | None = None
    hop: float | None = None
    test_groups: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    no_header: bool = False
    time: str | None = None
    # A trained model has settled the range of images of over 8 bits, if only as None.
    pixel_range: Range | Literal["open"] = "open"
    # A trained model's input shape, which image files are fitted to, and its columns.
    like: tuple[int, ...] | None = None
    columns: tuple[str, ...] | None = None
    words: tuple[str, ...] | None = None  # Those columns that hold words, if it takes gaps too.
    sound: tuple[int, int] | None = None  # Its rate and samples.
    clock: Mapping[str, Any] | None = None  # That of the log that it was trained on.

    @property
    def is_scoring(self) -> bool:
        return bool(self.like or self.columns)

    @property
    def is_for_new_model(self) -> bool:
        return self.pixel_range == "open"

    @property
    def is_regression(self) -> bool:
        return not task_for(self.task).has_classes

    @property
    def doubts_task(self) -> bool:
        return self.is_for_new_model and self.reader > 1 and not self.task

    def refuse_columns(self, source: object, *allowed: str) -> None:
        """Raises for a key that is not `allowed` for this source."""
        keys = ("label", "group", "time", "ignore", "categorical", "no_header", "window", "hop")
        for key in keys:
            if getattr(self, key) and key not in allowed and not self.is_scoring:
                what = (
                    "cuts a table's rows" if key in ("window", "hop") else "names a table's column"
                )
                raise InputError(f"{key} {what}, and {source} is no CSV: leave it out")
        if self.is_regression and "task" not in allowed:
            raise InputError(f"{source} holds classes: for regression give a table or an NPZ file")
        if self.test_groups and not {"group", "test_groups"} & {*allowed}:
            raise InputError(f"{source} has no groups: leave out test_groups")


def reading_of(
    image_size: int | str | None = None,
    label: str | None = None,
    group: str | None = None,
    ignore: str | Iterable[str] = (),
    copies: str = "together",
    **more: Any,
) -> Reading:
    """From the options as people type them."""
    size = None if image_size is None else size_of(image_size)
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    more = {key: tuple(v) if isinstance(v, list) else v for key, v in more.items()}
    label, group = (None if name is None else str(name) for name in (label, group))
    return Reading(size, label, group, ignored, copies, **more)


_HOW_READ: WeakKeyDictionary[Data, tuple[Callable[[Reading], Data], Reading]] = WeakKeyDictionary()


def remembered(read: Callable[[Reading], Data], reading: Reading) -> Data:
    """What `read` gives, such that `reread` can repeat it."""
    _HOW_READ[data := read(reading)] = read, reading
    return data


def reread(data: Data, wanted: Reading) -> Data:
    """What `load` or `from_dataset` gave, with the copies and the pixel range that a run has."""
    if data not in _HOW_READ:
        return data
    read, own = _HOW_READ[data]
    has_range = not data.pixel_range or wanted.pixel_range in ("open", list(data.pixel_range))
    if has_range and (wanted.copies, wanted.reader) == (own.copies, own.reader):
        return data
    return read(
        own._replace(**{k: getattr(wanted, k) for k in ("copies", "pixel_range", "reader")})
    )


@dataclass(frozen=True, eq=False)
class Pool:
    """A source's examples, with the test ones last. `is_split_here` if it has no test part."""

    examples: Examples
    classes: Sequence[str]
    train_size: int
    is_split_here: bool = False
    unused: int = 0  # So many examples, at the start, overlap test ones and are in neither part.
    columns: Sequence[str] | None = None
    pixel_range: Range = None  # None if no image had over 8 bits.
    categories: Mapping[str, Sequence[str]] | None = None
    sample_rate: int | None = None
    clock: Mapping[str, Any] | None = None
    group_names: Sequence[str] | None = None  # Of each group's number, if the source names them.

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
        if self.is_split_here and not self.unused < count < len(whole):
            unit = "examples" if whole.groups is None else "groups"
            raise InputError(
                f"there are too few {unit} in each class to set a fifth aside as test. Near copies "
                "count as one: if they are alike by chance, set copies = apart"
            )
        train, test = whole.take(np.s_[self.unused : count]), whole.take(np.s_[count:])
        facts = ("columns", "pixel_range", "categories", "sample_rate", "clock")
        return Data(train, test, self.classes, **{name: getattr(self, name) for name in facts})


def pooled(whole: Pool, reading: Reading, keys: Iterable[object] | None = None) -> Pool:
    """With no test part, a fifth of each class becomes one, by a hash of each example's key.

    So no seed or image size moves it, and adding a few examples hardly does.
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
    if reading.reader < 3:
        return with_test_last(whole, earlier_test_part(examples, priority, reading.copies))
    is_test, is_unused, groups = set_test_aside(examples, priority, reading.copies)
    whole = replace(whole, examples=replace(examples, groups=groups))
    return with_test_last(whole, is_test, is_unused)


def _named_groups(names: np.ndarray | None, reading: Reading) -> np.ndarray:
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
    examples, sides = whole.examples, np.where(is_unused, -1, is_test)
    ordered = unread(examples, np.argsort(sides, kind="stable"))
    inputs = Spool(examples.inputs.dtype, examples.inputs.shape[1:]).extend(ordered.inputs).finish()
    ordered = replace(ordered, inputs=inputs)
    sizes: dict[str, Any] = {"train_size": int((sides < 1).sum()), "unused": int((sides < 0).sum())}
    return replace(whole, examples=ordered, is_split_here=True, **sizes)
