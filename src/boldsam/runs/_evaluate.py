"""`boldsam.evaluate`: scoring a run or a packed file."""

import os
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from boldsam import engine, metrics
from boldsam._core.checks import whole
from boldsam.data import Examples
from boldsam.data.internal import dataset_name, shape_of
from boldsam.engine.internal import is_meant_as_packed, rows_of
from boldsam.errors import InputError
from boldsam.inputs.images import fitted
from boldsam.inputs.standardization import Scaling
from boldsam.inputs.tables import is_table, listed
from boldsam.runs._bit_flips import measure_bit_flips, require_bits
from boldsam.runs._corrupted import measure_corruptions, source_for
from boldsam.runs._devices import AUTO, usable_device
from boldsam.runs._factories import CUSTOM
from boldsam.runs._plot import draw_reliability, plot_format, write_plot
from boldsam.runs._run import DataSource, OwnModel, Run, as_run, load
from boldsam.runs._scores import predict_once, scores_of
from boldsam.runs._sources import Origin, Scored, examples_for, reading_in, stored_source
from boldsam.runs._stored_posterior import mean_sharpness


class _Subject(NamedTuple):
    predict: Callable[[np.ndarray], metrics.Prediction]
    classes: list[str]
    origin: Origin
    test: Examples
    named: str  # Its own data, as that was given.
    more: dict[str, Any]
    flip_bits: Callable[[int | None], dict[str, Any]] | None = None


def evaluate(
    run: Run | str | os.PathLike[str],
    data: DataSource | None = None,
    model: OwnModel | None = None,
    *,
    label: str | None = None,
    draws: int | None = None,
    ood: DataSource | None = None,
    sharpness: bool | int | float = False,
    reliability: str | os.PathLike[str] | None = None,
    corruptions: bool | str | os.PathLike[str] = False,
    bit_flips: bool = False,
    examples: int | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """`accuracy`, `nll`, `ece`, `brier` and `examples` of a run or a packed file, on test data.

    Also each class's `recall`, which is None if it has no examples, and the `confusion` matrix,
    whose rows are labels and whose columns are predictions, both in the order of `recall`.
    An average of several `draws` also gets its mean `entropy`, `aleatoric` and `epistemic`.

    Args:
        run: A run or a packed file.
        data: By default the run's own. Its classes are matched to the run's by name, and its
            image files are scaled and cropped to fit. If it has no test part, all of it is scored.
        model: As in `load`.
        label: The column of classes in `data`, if it has another name than in training.
        draws: From a run's posterior, if not its recipe's number.
        ood: Foreign data, whose test images are scaled and cropped to fit. Adds `auroc`: how well
            `entropy`, and `epistemic`, tell them from the test images.
        sharpness: Adds `sharpness`: Eq. 13, on 2,000 training examples and 5 draws. It is the
            radius, k for binary weights and ρ for float ones, or True for 0.001 and 0.05.
        reliability: Draw the reliability diagram to this .png, .svg or .pdf file, and add its bins.
        corruptions: Adds the `corruptions`' errors. It is `"generated"`, `"cifar10-c"`,
            `"cifar100-c"` or the path of that release. True takes the release for CIFAR by name,
            and otherwise generates them.
        bit_flips: Adds `bit_flips`: the accuracy under random flips, and under an attack's.
        examples: Use only this many test examples for each corruption and each count of flips.
        device: By default a GPU if there is one, or wherever `model` is.
    """
    examples = None if examples is None else whole("examples", examples, 1)
    if examples and not (corruptions or bit_flips):
        raise InputError("examples limits corruptions and bit_flips alone: ask for one of them")
    if reliability is not None:
        plot_format(plot := Path(reliability).expanduser())
    if not isinstance(run, Run) and is_meant_as_packed(path := Path(run).expanduser()):
        if model is not None or draws is not None or sharpness is not False or bit_flips:
            raise InputError(
                f"{path} is a packed file, which holds its model and draws, and has no gradients: "
                "leave out model, draws, sharpness and bit_flips"
            )
        if device not in (None, AUTO, "cpu"):
            raise InputError(f"{path} is a packed file, which runs on the CPU: leave out device")
        subject = _packed(path, data, label)
    else:
        run = as_run(run)
        if bit_flips:
            require_bits(run)
        network = load(run, model)
        if device is not None or not isinstance(model, nn.Module):
            network.to(usable_device(device or AUTO))
        subject = _stored(run, data, label, network, draws, sharpness)
    if corruptions:
        named = subject.named if data is None else data
        release = source_for(corruptions, named, subject.test, len(subject.classes))
    foreign = None if ood is None else _foreign(ood, subject.origin)
    prediction = subject.predict(subject.test.inputs)
    result = scores_of(prediction, subject.test.labels) | _by_class(prediction, subject)
    result |= subject.more
    if foreign is not None:
        other = subject.predict(foreign)
        scores = ("entropy", "epistemic") if prediction.draws > 1 else ("entropy",)
        result["auroc"] = {
            name: metrics.auroc(getattr(prediction, name), getattr(other, name)) for name in scores
        }
    if corruptions:
        result["corruptions"] = measure_corruptions(
            subject.predict, subject.test, release, examples
        )
    if bit_flips and subject.flip_bits:
        result["bit_flips"] = subject.flip_bits(examples)
    if reliability is not None:
        bins = metrics.reliability(prediction.probabilities, subject.test.labels)
        write_plot(plot, partial(draw_reliability, bins, result["ece"]))
        rows = zip(*(column.tolist() for column in bins), strict=True)
        result["reliability"] = [dict(zip(bins._fields, r, strict=True)) for r in rows if r[0]]
    return result


def _by_class(prediction: metrics.Prediction, subject: _Subject) -> dict[str, Any]:
    matrix = metrics.confusion_matrix(prediction.probabilities, subject.test.labels)
    recall = {
        name: float(row[at] / row.sum()) if row.any() else None
        for at, (name, row) in enumerate(zip(subject.classes, matrix, strict=False))
    }
    return {"recall": recall, "confusion": matrix[: len(recall), : len(recall)].tolist()}


def _foreign(source: DataSource, origin: Origin) -> np.ndarray:
    if (
        (columns := origin.fitting.columns)
        and isinstance(source, str | os.PathLike)
        and is_table(Path(source))
    ):
        return np.stack(list(rows_of(source, (len(columns),), list(columns))))  # With no labels.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the data has no test part")
        inputs = examples_for(source, origin._replace(source=None)).examples.inputs
    shape = origin.fitting.like
    if shape is None or inputs.dtype != np.uint8:
        return inputs
    return np.stack([fitted(image, shape) for image in inputs])


def _origin(
    source: str | None,
    facts: Mapping[str, Any],
    label: str | None,
    shape: tuple[int, ...],
    preprocessing: Any,
) -> Origin:
    reading = reading_in({**facts, **({"label": label} if label else {})})
    if isinstance(preprocessing, Scaling):
        reading = reading._replace(columns=tuple(preprocessing.columns or ()) or None)
        return Origin(source, facts["sha256"], reading, reading)
    return Origin(source, facts["sha256"], reading, reading._replace(like=shape))


def _stored(
    run: Run,
    source: DataSource | None,
    label: str | None,
    network: nn.Module,
    draws: int | None,
    sharpness: Any,
) -> _Subject:
    if draws is not None and "posterior" not in run.recipe:
        raise InputError(f"{run.path} has no posterior to draw from: leave out draws")
    stored = run._record["data"]
    facts = run.recipe | {"sha256": stored["sha256"]}
    origin = _origin(stored.get("location"), facts, label, run.input_shape, run._preprocessing)
    scored = examples_for(stored_source(run) if source is None else source, origin)
    test = _in_classes(run.classes, scored, run.path)
    subject: Any = network
    predict = partial(predict_once, network, preprocess=run.preprocess)
    if "posterior" in run.recipe:
        subject = run.posterior(data=scored.own, model=network)
        count = run.recipe.get("draws") if draws is None else draws
        predict = partial(subject.predict, draws=count, preprocess=run.preprocess)
    more = {}
    if sharpness is not False:
        more["sharpness"] = mean_sharpness(run, subject, sharpness, scored.own)
    flip_bits = partial(measure_bit_flips, run, network, test, scored.own)
    return _Subject(predict, run.classes, origin, test, run.recipe["data"], more, flip_bits)


def _packed(path: Path, given: DataSource | None, label: str | None) -> _Subject:
    packed = engine.load(path)
    packed._require_classifier()
    facts = packed._data or {"source": CUSTOM, "sha256": ""}
    source = facts["source"]
    if given is None and source == CUSTOM:
        raise InputError(f"{path} does not name its data: pass --data")
    # A file that is handed round keeps the path as it was typed, and not the trainer's folders.
    if given is None and not (dataset_name(source) or Path(source).expanduser().exists()):
        raise InputError(f"{path} was trained on {source}, which is not here: pass --data")
    origin = _origin(source, facts, label, packed.input_shape, packed._standardize)
    scored = examples_for(source if given is None else given, origin)
    inputs = scored.examples.inputs
    if shape_of(inputs) != packed.input_shape or packed._takes_floats != (inputs.dtype.kind == "f"):
        kind = (
            "floats of shape" if packed._takes_floats else "images of [channels, height, width] ="
        )
        raise InputError(
            f"{path} takes {kind} {list(packed.input_shape)}, but the data's are "
            f"{list(shape_of(inputs))}, in {inputs.dtype}"
        )
    unnamed = packed.classes is None and packed.output_shape == (len(scored.classes),)
    classes = scored.classes if unnamed else packed._class_names()
    return _Subject(
        packed.uncertainty, classes, origin, _in_classes(classes, scored, path), source, {}
    )


def _in_classes(classes: list[str], scored: Scored, owner: Path) -> Examples:
    outputs, test = {name: index for index, name in enumerate(classes)}, scored.examples
    unknown = [
        scored.classes[i] for i in np.unique(test.labels) if scored.classes[i] not in outputs
    ]
    if not unknown:
        translation = np.array([outputs.get(name, -1) for name in scored.classes])
        return Examples(test.inputs, translation[test.labels])
    # IDX files number their classes, and the same data set by name has words for them.
    if scored.own is not None:
        return test
    raise InputError(f"{owner} knows no class {unknown[0]!r}: its classes are {listed(classes)}")
