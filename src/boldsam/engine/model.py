"""Loading a packed file, and running it on arrays or raw inputs without torch."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from boldsam._core.checks import whole
from boldsam._core.cpu import usable_cores
from boldsam.engine.causes import Causes
from boldsam.engine.events.answers import Answers
from boldsam.engine.events.trigger import Listener, settings_of
from boldsam.engine.format.file import read
from boldsam.engine.format.graph import Graph
from boldsam.engine.llvm.program import Program
from boldsam.engine.llvm.targets import target_named
from boldsam.errors import InputError
from boldsam.inputs.preprocessing import Preprocessing, shape_mismatch
from boldsam.inputs.sound.recordings import samples_of
from boldsam.metrics import Prediction, average
from boldsam.tasks import Task, softmax, task_for
from boldsam.tasks.alarm import Alarm
from boldsam.tasks.anomaly import Verdicts

_Input = str | os.PathLike[str] | Image.Image | np.ndarray | Mapping[str, Any] | Sequence[float]

_AT_ONCE = 256
_LARGEST = float(np.finfo(np.float32).max)
_NO_PREPROCESSING = (
    "this model has no preprocessing for images or rows: export it with preprocessing=, or call it "
    "on floats"
)


class PackedModel:
    """A packed model that is ready to run on the CPU. Several threads may call it at once.

    Attributes:
        input_shape: One example's input.
        output_shape: One example's output.
        classes: The name of each output, or None if the file has none.
        columns: The name of each input, if the model was trained on a table. Otherwise None.
        draws: How many models the file holds. Their probabilities are averaged.
        threshold: The score above which an input is anomalous or unknown, or None.
        kernel: The one of `kernel_names()` that runs it.
        threads: The most threads that one call uses.
    """

    def __init__(self, _graph: Graph, _kernel: str | None, _threads: int | None) -> None:
        target = target_named(_kernel)
        self.input_shape, self.output_shape = _graph.input_shape, _graph.output_shape
        self.classes = None if _graph.classes is None else list(_graph.classes)
        self.kernel = target.name
        self.threads = usable_cores() if _threads is None else whole("threads", _threads, 1)
        self._standardize, self._data = _graph.preprocessing, _graph.data
        self.columns: list[str] | None = getattr(self._standardize, "columns", None)
        self._alarm, self._turns_away = _graph.alarm, _graph.turns_away
        self.threshold = None if _graph.alarm is None else _graph.alarm.threshold
        self.draws, self._graph, self._choices = len(_graph.draws()), _graph, (_kernel, _threads)

    def _compiled(self, is_raw: bool) -> list[Program]:
        programs: list[Program] = []
        for draw in self._graph.draws():
            programs.append(Program(draw, target_named(self.kernel), programs, is_raw))
        return programs

    @cached_property
    def _programs(self) -> list[Program]:
        return self._compiled(is_raw=False)

    @cached_property
    def _pixel_programs(self) -> list[Program]:
        return self._compiled(is_raw=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedModel, (self._graph, *self._choices)  # The copy compiles its own code.

    def __repr__(self) -> str:
        return f"<PackedModel {self.input_shape} -> {self.output_shape}, {self.kernel}>"

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """Return the torch model's outputs in eval mode, for floats of [n, *input_shape].

        Several draws give the logarithm of their mean probabilities, or that mean if the model
        ends in a softmax.
        """
        try:
            x = np.asarray(x)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"the input is no array of floats: {error}") from error
        if x.dtype.kind != "f" or x.shape[1:] != self.input_shape or not x.ndim:
            hint = ". Raw images go to predict()" if x.dtype.kind in "uUO" else ""
            mismatch = shape_mismatch(self.input_shape, x)
            raise InputError(f"the model takes floats of {mismatch}{hint}")
        is_checked = self._standardize is None or self._graph.exponents is not None
        if is_checked and x.size and not _are_finite(x):  # As in C.
            at = next(at for at, one in enumerate(x) if not _are_finite(one))
            raise InputError(f"example {at} (from 0) has a value that is not finite")
        return self._averaged([program(x, self.threads) for program in self._programs])

    def outputs(self, inputs: Iterable[_Input] | _Input) -> np.ndarray:
        """Preprocess the raw inputs that `probabilities` takes, and return the model's outputs.

        For uint8 images of the model's own size, this is the fastest way in.
        """
        parts = list(map(self._averaged, self._outputs(inputs)))
        return parts[0] if len(parts) == 1 else np.concatenate([self._nothing, *parts])

    @property
    def _nothing(self) -> np.ndarray:
        return np.empty((0, *self.output_shape), np.float32)

    def _averaged(self, draws: list[np.ndarray]) -> np.ndarray:
        if len(draws) == 1:
            return draws[0][:, :-1] if self._turns_away else draws[0]
        mean = sum(map(self._softmax, draws))
        mean = np.maximum(np.divide(mean, self.draws), np.finfo(float).tiny)
        return (mean if self._gives_probabilities else np.log(mean)).astype(np.float32)

    def probabilities(self, inputs: Iterable[_Input] | _Input) -> np.ndarray:
        """Return each raw input's probability of each class, as [n, classes].

        A model of images takes paths, PIL images or uint8 arrays of [height, width, channels].

        Each image is made grey or colour, scaled, cropped to its centre and standardised to suit.

        A model of a table takes CSV paths, data frames or mappings, whose columns it finds by
        name. Any model of floats takes raw arrays, in its own order, and scales them.

        A model of sound takes paths, or arrays of samples at its own rate. One of a series gives
        an answer for each window of a table.
        """
        return self.uncertainty(inputs).probabilities

    def uncertainty(self, inputs: Iterable[_Input] | _Input) -> Prediction:
        """Return the probabilities, their entropy, and the part of it on which draws disagree."""
        if not facts_of(self).task.has_classes:
            raise InputError("this model gives a measurement, and no probabilities: use predict()")
        parts = [average([np.empty((0, *self.output_shape))])]
        scores = [np.empty(0)]
        for draws in self._outputs(inputs):
            if self._turns_away:
                scores.append(draws[0][:, -1])
                draws = [draws[0][:, :-1]]
            parts.append(average(map(self._softmax, draws)))
        unknown = None
        if self._alarm and self._turns_away:
            unknown = ~(np.concatenate(scores) <= self._alarm.threshold)
        names = ("probabilities", "entropy", "aleatoric", "epistemic")
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        return Prediction(**columns, draws=self.draws, unknown=unknown)

    def verdicts(self, inputs: Iterable[_Input] | _Input) -> Verdicts:
        """Return an anomaly model's `scores`, whether each is `anomalous`, and their `causes`."""
        _, preprocessing, _, task = facts_of(self)
        if not task.learns_normal:
            raise InputError("this is no anomaly model: use predict()")
        outputs, causes = [self._nothing], []
        examples = preprocessing.examples(inputs, self.input_shape)
        while batch := list(islice(examples, _AT_ONCE)):
            outputs.append(self(x := preprocessing(np.stack(batch))))
            causes += self._causes(x, self.threads)
        return task.prediction(np.concatenate(outputs))._replace(causes=causes)

    @cached_property
    def _causes(self) -> Causes:
        return Causes(self._graph, target_named(self.kernel))

    def _outputs(self, inputs: Any) -> Iterator[list[np.ndarray]]:
        """Yield the outputs of every draw, for one batch of the raw inputs at a time."""
        if (preprocessing := self._standardize) is None:
            raise InputError(_NO_PREPROCESSING)
        takes_pixels, shape = preprocessing.takes_pixels, self.input_shape
        is_stored = isinstance(inputs, np.ndarray) and preprocessing.holds(inputs)
        if takes_pixels and is_stored and inputs.shape[1:] == preprocessing.stored_shape(shape):
            yield [run(inputs, self.threads) for run in self._pixel_programs]
            return
        examples = preprocessing.examples(inputs, shape)
        while batch := list(islice(examples, _AT_ONCE)):
            x = np.stack(batch) if takes_pixels else self._graph.preprocessed(np.stack(batch))
            programs = self._pixel_programs if takes_pixels else self._programs
            draws = [run(x, self.threads) for run in programs]
            if self._alarm and self._alarm.ranges:
                is_far = self._alarm.is_out_of_range(np.stack(batch), preprocessing.channel_axis)
                draws[0][is_far, -1] = np.inf
            yield draws

    @cached_property
    def _gives_probabilities(self) -> bool:
        """Whether the outputs are probabilities already, as when a model averages two softmaxes."""
        draws, shape = np.random.default_rng(0), self.input_shape
        if self._graph.gives_probabilities:
            return True
        if self._standardize and self._standardize.takes_pixels:
            pixels = draws.integers(256, size=(2, *self._standardize.stored_shape(shape)))
            outputs = self._pixel_programs[0](pixels, 1)
        else:
            outputs = self._programs[0](draws.normal(size=(2, *shape)), 1)
        outputs = outputs[:, :-1] if self._turns_away else outputs
        return bool((outputs >= 0).all() and (abs(outputs.sum(axis=1) - 1) < 1e-5).all())

    def _softmax(self, outputs: np.ndarray) -> np.ndarray:
        outputs = outputs.astype(float)
        if not np.isfinite(outputs.max(axis=1)).all():
            raise InputError(
                "the model's outputs are not finite: an input is too large, or it trained badly"
            )
        return outputs if self._gives_probabilities else softmax(outputs)

    def predict(self, inputs: Iterable[_Input] | _Input) -> list[Any]:
        """Return each raw input's likeliest class, or None if it is unknown.

        A regression gives its value, and an anomaly model whether the input is anomalous.
        """
        names, _, _, task = facts_of(self)
        answers = task.answers(task.packed_prediction(self, inputs), names)
        return [next(iter(answer.values())) for answer in answers]

    @cached_property
    def _answers(self) -> Answers:
        return Answers(self._graph, self.kernel, self.threads)

    def listen(self) -> Listener:
        """Start a stream of sound, for a model that was trained with `background`."""
        settings_of(self._graph)
        return Listener(self._graph, self._answers)

    def events(self, recording: str | os.PathLike[str]) -> list[dict[str, Any]]:
        """Return the `time`, `class` and `score` of each word in a recording of any length."""
        listener = self.listen()
        return list(listener.hear(samples_of(Path(recording).expanduser(), listener.rate)))


def _are_finite(x: np.ndarray) -> bool:
    return bool(float(x.min()) >= -_LARGEST and float(x.max()) <= _LARGEST)


class Facts(NamedTuple):
    classes: list[str]  # Numbers stand in for absent names.
    preprocessing: Preprocessing
    data: dict[str, Any] | None  # What the file says of its training data.
    task: Task


def facts_of(packed: PackedModel) -> Facts:
    """Return a packed model's classes, preprocessing, source and task.

    It raises unless the model takes raw inputs, and has an output for each class.
    """
    if packed._standardize is None:
        raise InputError(_NO_PREPROCESSING)
    task = task_for((packed._data or {}).get("task")).armed(packed._alarm)
    if len(packed.output_shape) != 1 or packed.output_shape[0] < 1 + task.has_classes:
        raise InputError(
            f"this model's outputs, of shape {list(packed.output_shape)}, are not one for each "
            "class: call it on floats"
        )
    classes = packed.classes or [str(index) for index in range(packed.output_shape[0])]
    return Facts(classes, packed._standardize, packed._data, task)


def alarm_of(packed: PackedModel) -> Alarm | None:
    return packed._alarm


def load(
    path: str | os.PathLike[str], *, kernel: str | None = None, threads: int | None = None
) -> PackedModel:
    """Open and check a packed file. Its first call compiles it for this CPU, or uses the cache.

    Args:
        path: What `boldsam export` or `boldsam.export.save` wrote.
        kernel: One of `kernel_names()`, if not the fastest.
        threads: The most that one call uses, if not every core.
    """
    return PackedModel(read(Path(path).expanduser()), kernel, threads)
