"""Inputs with their labels, and the checks that every data set must pass."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.rows import Rows, chunks, spooled

# The values of an image of over 8 bits that become level 0 and, just above the last, level 256.
Range = Sequence[float] | None

_FLOAT32_STEP = 2.0**-24


@dataclass(frozen=True, eq=False)
class Examples:
    """Some inputs, which may be memory-mapped, and their labels.

    Attributes:
        inputs: Images, as uint8 [n, height, width, channels]. Sound, as int16 [n, samples]. Or
            floats, laid out as the model takes them: [n, columns], [n, channels, ...] or
            [n, time, channels].
        labels: n class numbers, or for regression n floats.
        groups: n values, or None. Examples with the same one stay on one side of every split.
        names: n names, or None. Reports and `Run.predictions` call the examples by them.
    """

    inputs: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    names: np.ndarray | None = None

    def __post_init__(self) -> None:
        labels = np.asarray(self.labels)
        inputs = self.inputs if isinstance(self.inputs, Rows) else _checked(self.inputs)
        if labels.shape != inputs.shape[:1] or labels.dtype.kind not in "iuf":
            raise InputError(
                f"{len(inputs)} inputs need as many whole-number labels, or floats, "
                f"not {labels.dtype} of shape {list(labels.shape)}"
            )
        for key, dtype in ("groups", None), ("names", object):
            if getattr(self, key) is not None:
                object.__setattr__(self, key, values := np.asarray(getattr(self, key), dtype))
                if values.shape != labels.shape:
                    raise InputError(f"{len(inputs)} inputs need as many {key}")
        object.__setattr__(self, "inputs", inputs)
        object.__setattr__(
            self, "labels", labels.astype(float if labels.dtype.kind == "f" else np.int64)
        )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray | slice) -> "Examples":
        """Return the examples at these indices, in memory."""
        return _picked(self, indices, self.inputs[indices])


def _picked(examples: Examples, indices: Any, inputs: Any) -> Examples:
    more = (None if own is None else own[indices] for own in (examples.groups, examples.names))
    return Examples(inputs, examples.labels[indices], *more)


def unread(examples: Examples, indices: Any) -> Examples:
    """Return the examples at these indices, whose inputs are read only when they are used."""
    return _picked(examples, indices, Rows(examples.inputs, indices))


def named(examples: Examples, train_size: int | None = None) -> Examples:
    """Name examples that have no names by their positions, such as "row:7".

    If the first `train_size` are a training part, the names are such as "train:7" and "test:7".
    """
    if examples.names is not None:
        return examples
    count = len(examples)
    sizes = (
        {"row": count} if train_size is None else {"train": train_size, "test": count - train_size}
    )
    names: Any = [f"{part}:{at}" for part, size in sizes.items() for at in range(size)]
    return replace(examples, names=names)


def name_of(examples: Examples, at: int) -> str:
    return f"row:{at}" if examples.names is None else str(examples.names[at])


def copied(examples: Examples, indices: np.ndarray) -> Examples:
    """Return the examples at these indices, with their inputs in a temporary file."""
    picked = unread(examples, indices)
    return replace(picked, inputs=spooled(picked.inputs))


def _checked(given: Any) -> np.ndarray:
    inputs = np.asarray(given)
    is_whole = (inputs.dtype, inputs.ndim) in ((np.uint8, 4), (np.int16, 2))
    if not (is_whole or (inputs.dtype.kind == "f" and inputs.ndim >= 2)) or 0 in inputs.shape[1:]:
        raise InputError(
            "inputs must be uint8 images of shape [n, height, width, channels], int16 sound of "
            f"shape [n, samples], or floats of shape [n, ...], not {inputs.dtype} of shape "
            f"{list(inputs.shape)}"
        )
    warn_if_rounded(inputs, "the inputs")
    return np.ascontiguousarray(inputs, None if is_whole else np.float32)


def require_finite(inputs: Any, source: object, has_gaps: bool = False) -> None:
    """Refuse inputs that hold an infinity, or a NaN unless they may have gaps."""
    start = 0
    for chunk in chunks(inputs) if inputs.dtype.kind == "f" else ():
        are_fine = ~np.isinf(chunk) if has_gaps else np.isfinite(chunk)
        if not (finite := are_fine.reshape(len(chunk), -1).all(axis=1)).all():
            raise InputError(
                f"{source}, example {start + finite.argmin()} (from 0): a value is not finite"
            )
        start += len(chunk)


def warn_if_rounded(
    inputs: np.ndarray, source: object, names: Sequence[str] | None = None, refuses: bool = False
) -> None:
    """Warn of a column or channel that float32 blurs, since it varies little beside its size.

    If `refuses`, raise for one that keeps only a few levels.
    """
    if inputs.dtype.itemsize < 4 or inputs.dtype == np.float32 or not inputs.size:
        return
    if inputs.ndim == 3 and inputs.shape[1] > inputs.shape[2]:  # [n, time, channels]
        inputs = inputs.swapaxes(1, 2)
    others = (0, *range(2, inputs.ndim))
    least, most = (f.reduce(inputs, others).astype(float) for f in (np.fmin, np.fmax))
    levels = (most - least) / (_FLOAT32_STEP * abs(most).clip(1e-30))
    narrow = np.flatnonzero((levels > 1e-6) & (levels < 256))  # Less is float64's own rounding.
    for at in narrow[levels[narrow].argsort()].tolist():
        if not np.array_equal(inputs[:, at].astype(np.float32), inputs[:, at], equal_nan=True):
            problem = (
                f"column {names[at] if names else at!r} of {source} runs from "
                f"{least[at]:.15g} to {most[at]:.15g}, and is held to 7 digits, which hides much "
                "of that: subtract what its values share"
            )
            hint = ". If it is a clock, pass it to --time" * bool(names)
            if refuses and levels[at] < 32:
                raise InputError(f"{problem}, or leave it out{hint}")
            warnings.warn(problem + hint, stacklevel=3)
            return


@dataclass(frozen=True, eq=False, kw_only=True)
class Facts:
    """What a source says about its inputs, beside their values. `Data` explains each field."""

    columns: Sequence[str] | None = None
    standardize: bool = True
    pixel_range: Range = None
    categories: Mapping[str, Sequence[str]] | None = None
    sample_rate: int | None = None
    clock: Mapping[str, Any] | None = None
    kind: str | None = None
    group_names: Sequence[str] | None = None

    @property
    def some_inputs(self) -> np.ndarray:
        """Some of the stored inputs, which show the type and shape of all."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class BaseData(Facts):
    """Training and test examples. The public `Data` adds what needs to know their kind."""

    train: Examples
    test: Examples
    classes: Sequence[str]

    @property
    def some_inputs(self) -> np.ndarray:
        return self.train.inputs

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(map(str, self.classes)))
        for part, examples in [("training", self.train), ("test", self.test)]:
            if not len(examples):
                raise InputError(f"there are no {part} examples")
            _check_labels(examples.labels, self.train.labels, len(self.classes), part)
            has_gaps = self.columns is not None and examples.inputs.ndim == 2
            require_finite(examples.inputs, f"the {part} data", has_gaps)
        kinds = [f"{e.inputs.dtype} {list(e.inputs.shape[1:])}" for e in (self.train, self.test)]
        if kinds[0] != kinds[1]:
            raise InputError(f"training inputs are {kinds[0]}, but test inputs are {kinds[1]}")
        if self.columns is not None:
            object.__setattr__(self, "columns", tuple(map(str, self.columns)))
            *time, count = self.train.inputs.shape[1:]
            if len(time) > 1 or not count == len(self.columns) == len({*self.columns}):
                raise InputError(f"columns must name each of the inputs, {kinds[0]}, once")
        if self.categories and not {*self.categories} <= {*(self.columns or ())}:
            raise InputError("categories must give the words of some of the columns, by name")
        if self.pixel_range is not None:
            ends = tuple(map(float, self.pixel_range))
            if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
                raise InputError("pixel_range must be two finite numbers, the lower one first")
            object.__setattr__(self, "pixel_range", ends)


def _check_labels(labels: np.ndarray, train: np.ndarray, classes: int, part: str) -> None:
    if labels.dtype != train.dtype or (labels.dtype.kind == "f" and classes != 1):
        raise InputError(
            "classes need whole-number labels. For regression, all labels are floats, and classes "
            "has one name"
        )
    if labels.dtype.kind == "f":
        require_finite(labels[:, None], f"the {part} labels")
    elif labels.min() < 0 or labels.max() >= classes:
        raise InputError(f"{part} labels must be from 0 to {classes - 1}")


def digest_of(data: BaseData) -> str:
    """Return the SHA-256 of a data set's inputs, labels and groups."""
    digest = hashlib.sha256()
    for examples in (data.train, data.test):
        digest.update(examples.inputs.data)
        digest.update(examples.labels.data)
        if examples.groups is not None:
            digest.update(np.unique(examples.groups, return_inverse=True)[1].astype("<i8").data)
    return digest.hexdigest()


def numbered(classes: int) -> tuple[str, ...]:
    """Return the names "0", "1" and so on for this many classes."""
    return tuple(map(str, range(classes)))
