"""The base classes of preprocessing, which is stored with every run and packed file."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from boldsam._core import c_text
from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData
from boldsam.inputs.previews import Preview, preview_of_floats
from boldsam.sources.files import FileType
from boldsam.sources.losses import Loss, Losses
from boldsam.sources.reading import Reading

Shape = tuple[int, ...]
# Each example with the place that it came from, or what is wrong at that place.
Named = Iterator[tuple[str, np.ndarray | InputError]]
Placed = Iterator[tuple[dict[str, Any], np.ndarray | InputError]]


class Hop(NamedTuple):
    """How a stream is cut into windows. A step is one sample of sound, or one row of a series."""

    steps: int  # Of a window.
    channels: int  # The elements of a step.
    every: int  # The steps from one window to the next.


class Framing(NamedTuple):
    """How a front end cuts a stream into frames, each of which gives one row of the input."""

    steps: int  # Of a frame.
    every: int  # The steps from one frame to the next.
    values: int  # Those that a frame gives.


class Preprocessing(ABC):
    """Reads users' inputs as stored examples, and turns those into what a model takes.

    A subclass is a frozen dataclass. Files hold its fields alone, so no two subclasses may have
    the same ones. In every method, `shape` is that of one example as the model takes it.

    Attributes:
        name: What a message calls the stored examples.
        dtype: The type of a stored example's elements.
        things: What a warning calls the examples when it counts them.
        scales: The fields `mean`, `std` and `limits`, as far as it has them.
        channel_axis: The axis of a batch along which the scales lie.
        takes_pixels: Whether it only standardises uint8 images, which the engine does itself.
        columns: The name of each input of a table, or None.
    """

    name: ClassVar[str] = "floats"
    dtype: ClassVar[type] = np.float32
    things: ClassVar[str] = "examples"
    scales: ClassVar[tuple[str, ...]] = ()
    channel_axis: ClassVar[int] = 1
    takes_pixels: ClassVar[bool] = False
    columns: list[str] | None
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @abstractmethod
    def __call__(self, inputs: Any) -> np.ndarray:
        """Turn a batch of stored examples into the model's input, as float32."""

    @property
    def exponent(self) -> int | None:
        """The power of two for which a 1 stands in `whole`, or None if it needs floats."""
        return None

    def whole(self, inputs: Any) -> np.ndarray:
        """Do as a call does, in whole numbers alone, and return int16. C gives the same bits."""
        raise NotImplementedError

    def fixed_bits(self) -> np.ndarray:
        """Return each channel's bits after the point, with which `whole` takes in floats."""
        raise NotImplementedError

    def on_device(self, send: Callable[[np.ndarray], Any]) -> tuple[Callable[[Any], Any], ...]:
        """Return the step to do before examples are kept on a GPU, and the one for each batch."""
        return self, lambda batch: batch

    @abstractmethod
    def fits(self, shape: Shape) -> bool:
        """Say whether the fields that a file gave are valid, and give inputs of this shape."""

    def flaw(self, shape: Shape) -> str | None:
        """Say why a packed model with inputs of this shape cannot use it, or return None."""
        problem = f"its preprocessing does not give inputs of shape {list(shape)}"
        return None if self.fits(shape) else problem

    def summary(self) -> str:
        """Name the inputs in a few words, for `boldsam info`."""
        return f"a table with the columns {', '.join(self.columns)}" if self.columns else self.name

    def preview(self, example: np.ndarray) -> Preview:
        """Return what a report shows of one stored example."""
        return preview_of_floats(example, self(example[None])[0], self.columns)

    def stored_shape(self, shape: Shape) -> Shape:
        """Return the shape of one example before it is preprocessed."""
        return shape

    def feature_names(self, shape: Shape) -> list[str]:
        """Name each of the model's inputs, for the causes of an anomaly. Names may repeat."""
        return self.channel_names(shape[-1]) * math.prod(shape[:-1])

    def channel_names(self, count: int) -> list[str]:
        return self.columns or [f"input {at + 1}" for at in range(count)]

    def word_columns(self) -> Collection[int]:
        """Return the positions of the stored inputs that stand for words."""
        return ()

    def may_drift(self, features: int) -> np.ndarray:
        """Return a mask of the model's inputs that may creep with time, as heat does."""
        return np.zeros(features, bool)

    def overlap(self, stored: Shape) -> int:
        """Count the following examples with which one of this stored shape shares readings."""
        return 0

    def holds(self, inputs: Any) -> bool:
        """Say whether an array's elements have the type of the stored examples."""
        return inputs.dtype.kind in "fi" if self.dtype is np.float32 else inputs.dtype == self.dtype

    def checked(self, inputs: Any, shape: Shape, owner: object) -> np.ndarray:
        """Return a batch of stored examples as an array, or refuse it in the name of `owner`."""
        inputs, stored = np.asarray(inputs), self.stored_shape(shape)
        if not self.holds(inputs) or inputs.shape[1:] != stored:
            raise InputError(f"{owner} takes {self.name} of {shape_mismatch(stored, inputs)}")
        return inputs

    def as_stored(self, inputs: Any) -> Any:
        """Mark a data set's examples, so that `examples` takes them as they are."""
        return inputs

    def as_given(self, stored: np.ndarray) -> np.ndarray:
        """Return stored examples as a user would pass them to the engine or to C."""
        return stored

    @abstractmethod
    def examples(self, given: Any, shape: Shape) -> Iterator[np.ndarray]:
        """Yield the stored examples for whatever a user passes to a packed model's `predict`."""

    @abstractmethod
    def read(self, path: Path, shape: Shape, losses: Losses) -> Named:
        """Yield each example at a path, or its error. Raise if the path holds none at all."""

    def read_all(self, paths: Iterable[Path], shape: Shape) -> Named:
        """Read several paths, going on after any error, and then warn of what the inputs lost."""
        losses = Losses(self.things)
        for path in paths:
            try:
                yield from self.read(path.expanduser(), shape, losses)
            except InputError as error:
                yield str(path.expanduser()), error
        losses.warn(shape)

    def read_in_hops(self, paths: Iterable[Path], shape: Shape, hop: float) -> Placed:
        """Read long recordings as windows that start every `hop`, each with where it lies."""
        raise InputError("--hop is for a model of sound, or of a table's series: leave it out")

    def hop_in(self, shape: Shape) -> Hop | None:
        """Say how a stream is cut into windows, or return None if the inputs come in no stream."""
        return None

    def framing(self, shape: Shape) -> Framing | None:
        """Say how it works frame by frame, or return None if it needs the whole window."""
        return None

    def framer(self, is_whole: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """Start a stream, and return a function from its next frames' steps to [frames, values].

        With `is_whole`, those floats are exactly what `whole` stands for.
        """
        raise NotImplementedError

    def write_c_frame(self, stage: Any) -> None:
        """Do as `write_c` for one frame of a stream. The stage's `kept` memory starts as zeros."""
        raise NotImplementedError

    def settled(self, reading: Reading) -> Reading:
        """Return the options with which this model's own training data is read again."""
        return reading._replace(pixel_range=None)

    def fitting(self, reading: Reading, shape: Shape) -> Reading:
        """Return the options that read other labelled data at this model's size and columns."""
        return reading._replace(columns=tuple(self.columns or ()) or None)

    def require_suitable(self, data: BaseData) -> None:
        """Refuse to score data that was read already, in a way that does not suit this model."""
        if self.columns and data.columns and list(data.columns) != self.columns:
            raise InputError("the data has other columns than the model, or has them reordered")

    def translated(self, inputs: np.ndarray, categories: Mapping[str, Sequence[str]]) -> np.ndarray:
        """Return other data's inputs with its `categories` numbered as this model numbers them."""
        return inputs

    def with_scales_of(self, theirs: Any) -> Self:
        """Take over the scales of the model that a run goes on from, if they are of this sort."""
        ours: Any = self
        if self.scales and type(theirs) is type(ours) and len(theirs.mean) == len(ours.mean):
            return replace(ours, **{key: getattr(theirs, key) for key in self.scales})
        return self

    def required_keys(self, reader: int) -> dict[str, Any]:
        """Return the keys with which a new run reads inputs as this model's `reader` did."""
        return {}

    def require_like(self, other: "Preprocessing", teacher: Path) -> None:
        """Refuse a teacher and a student whose inputs differ in more than their scales."""
        if not self.scales and self != other:
            raise encoded_otherwise(teacher)

    def c_input(self, shape: Shape) -> str:
        """Describe the input of `model_run`, for the comment in the C header."""
        return f"floats of shape {list(shape)}, in their own units"

    def c_defines(self) -> dict[str, int]:
        """Return further macros for the C header, without the model's prefix."""
        return {}

    def c_functions(self, prefix: str, is_integer: bool = False) -> tuple[str, list[str]]:
        """Return further declarations for the C header, and their definitions."""
        return "", []

    def c_helpers(self, shape: Shape) -> str:
        """Return inline functions for the C header, with the names of an export called `model`."""
        return ""

    def sketch(self, shape: Shape) -> tuple[str, str]:
        """Return the title and text of an Arduino sketch, with the same names."""
        return "numbers", c_text.source("boldsam.inputs", "numbers.ino")

    def c_gaps(self) -> np.ndarray:
        """Return a mask of the inputs for which C takes NaN. It is empty if there can be none."""
        return np.empty(0)

    def write_c(self, stage: Any) -> None:
        """Fill in the `engine.c.stage.Stage` that computes the model's input from the raw one.

        If `stage.is_integer`, it computes `whole` from the input of `model_run_int`. Where
        `BS_ARE_FLOATS` is set, readings are those of `model_run` instead.
        """
        raise InputError(f"C has no front end for {self.summary()}: export a packed file")


class FileInput(Preprocessing):
    """A preprocessing for examples that are one file each. A subclass reads a single example."""

    files: ClassVar[FileType]
    columns = None

    @abstractmethod
    def example(self, given: Any, shape: Shape, lost: set[Loss]) -> np.ndarray:
        """Turn a path or an array into one stored example, and add what it loses to `lost`."""

    def is_one(self, array: np.ndarray, shape: Shape) -> bool:
        """Say whether an array is a single example, and not a batch."""
        return array.ndim == len(self.stored_shape(shape))

    def examples(self, given: Any, shape: Shape) -> Iterator[np.ndarray]:
        if isinstance(given, np.ndarray) and given.dtype.kind not in "UO":
            is_one = self.is_one(given, shape)
        else:
            is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
        losses = Losses(self.things)
        for at, one in enumerate([given] if is_one else given):
            is_path = isinstance(one, str | os.PathLike)
            yield self.example(
                Path(one).expanduser() if is_path else one, shape, lost := set[Loss]()
            )
            losses.add(one if is_path else f"{self.things[:-1]} {at}", lost)
        losses.warn(shape)

    def read(self, path: Path, shape: Shape, losses: Losses) -> Named:
        for file in self.files.at(path):
            try:
                yield str(file), self.example(file, shape, lost := set[Loss]())
                losses.add(file, lost)
            except InputError as error:
                yield str(file), error

    def fitting(self, reading: Reading, shape: Shape) -> Reading:
        return reading._replace(files=self.files.plural, like=shape)


def encoded_otherwise(teacher: Path) -> InputError:
    return InputError(
        f"the teacher {teacher} encodes its inputs in another way: train both with one model, "
        "data and seed"
    )


def shape_mismatch(shape: tuple[int, ...], given: np.ndarray) -> str:
    """Describe the wanted and the given shape of a batch, to end an error message."""
    wanted = ", ".join(map(str, ("n", *shape)))
    return f"shape [{wanted}], not {given.dtype} of shape {list(given.shape)}"


def is_float32(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= float(np.finfo("float32").max)


def are_moments(mean: Any, std: Any, count: int) -> bool:
    return (
        all(isinstance(values, list) and len(values) == count for values in (mean, std))
        and all(is_float32(value) and abs(value) < 1e30 for value in mean + std)
        and min(std) > 1e-30
    )


def has_scales(own: Any, count: int) -> bool:
    """Say whether a run's record has a mean and a positive deviation for each of the channels."""
    return len(own.mean) == len(own.std) == count and min(own.std) > 0


def moments_flaw(own: Any, count: int) -> str | None:
    """Say what is wrong with a packed file's means and deviations, or return None."""
    problem = f"preprocessing needs {count} finite means and positive deviations"
    return None if are_moments(own.mean, own.std, count) else problem


def are_columns(names: Any, shape: tuple[int, ...]) -> bool:
    """Say whether a file's `columns` are None, or name each input of this shape once."""
    return names is None or (
        isinstance(names, list)
        and all(isinstance(name, str) for name in names)
        and shape == (len(names),) == (len(set(names)),)
    )
