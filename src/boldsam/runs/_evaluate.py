"""`boldsam.evaluate`: scoring a run or a packed file."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from boldsam import engine, metrics
from boldsam.data import Data, Examples
from boldsam.data._examples import digest_of
from boldsam.data._load import dataset_name
from boldsam.engine._file import is_meant_as_packed
from boldsam.errors import InputError
from boldsam.inputs.images import fitted
from boldsam.runs._defaults import CUSTOM
from boldsam.runs._plot import draw_reliability, plot_format, write_plot
from boldsam.runs._run import Run, as_run, load
from boldsam.runs._scores import predict_once, scores_of
from boldsam.runs._sources import DataSource, is_own, loaded, stored_source
from boldsam.runs._stored_posterior import mean_sharpness


class _Subject(NamedTuple):
    predict: Callable[[np.ndarray], metrics.Prediction]
    test: Examples
    input_shape: tuple[int, ...]
    more: dict[str, Any]


def evaluate(
    run: Run | str | os.PathLike[str],
    data: DataSource | None = None,
    model: nn.Module | None = None,
    *,
    draws: int | None = None,
    ood: DataSource | None = None,
    sharpness: bool | int | float = False,
    reliability: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """`accuracy`, `nll`, `ece`, `brier` and `examples` of a run or a packed file, on test data.

    An average of several `draws` also gets its mean `entropy`, `aleatoric` and `epistemic`.

    Args:
        run: A run or a packed file.
        data: By default the run's own. Its classes are matched to the run's by name.
        model: As in `load`.
        draws: From a run's posterior, if not its recipe's number.
        ood: Foreign data, whose test images are scaled and cropped to fit. Adds `auroc`: how well
            `entropy`, and `epistemic`, tell them from the test images.
        sharpness: Adds `sharpness`: Eq. 13, on 2,000 training examples and 5 draws. It is the
            radius, k for binary weights and ρ for float ones, or True for 0.001 and 0.05.
        reliability: Draw the reliability diagram to this .png, .svg or .pdf file, and add its bins.
    """
    if reliability is not None:
        plot_format(plot := Path(reliability).expanduser())
    foreign = None if ood is None else loaded(ood).test.inputs
    if not isinstance(run, Run) and is_meant_as_packed(path := Path(run).expanduser()):
        if model is not None or draws is not None or sharpness is not False:
            raise InputError(
                f"{path} is a packed file, which holds its model and draws, and has no gradients: "
                "leave out model, draws and sharpness"
            )
        subject = _packed(path, data)
    else:
        subject = _stored(as_run(run), data, model, draws, sharpness)
    prediction = subject.predict(subject.test.inputs)
    result = scores_of(prediction, subject.test.labels) | subject.more
    if foreign is not None:
        other = subject.predict(np.stack([fitted(x, subject.input_shape) for x in foreign]))
        scores = ("entropy", "epistemic") if prediction.draws > 1 else ("entropy",)
        result["auroc"] = {
            name: metrics.auroc(getattr(prediction, name), getattr(other, name)) for name in scores
        }
    if reliability is not None:
        bins = metrics.reliability(prediction.probabilities, subject.test.labels)
        write_plot(plot, partial(draw_reliability, bins, result["ece"]))
        rows = zip(*(column.tolist() for column in bins), strict=True)
        result["reliability"] = [dict(zip(bins._fields, r, strict=True)) for r in rows if r[0]]
    return result


def _stored(
    run: Run, source: DataSource | None, model: nn.Module | None, draws: int | None, sharpness: Any
) -> _Subject:
    if draws is not None and "posterior" not in run.recipe:
        raise InputError(f"{run.path} has no posterior to draw from: leave out draws")
    network = load(run, model)
    data = loaded(stored_source(run) if source is None else source)
    test = _in_classes(run.classes, data, run._record["data"]["sha256"], run.path)
    needs_training_data = run.recipe.get("refresh") or sharpness is not False
    own = data if needs_training_data and is_own(run, data) else None
    subject: Any = network
    predict = partial(predict_once, network, preprocess=run.preprocess)
    if "posterior" in run.recipe:
        subject = run.posterior(data=own, model=network)
        count = run.recipe.get("draws") if draws is None else draws
        predict = partial(subject.predict, draws=count, preprocess=run.preprocess)
    more = {} if sharpness is False else {"sharpness": mean_sharpness(run, subject, sharpness, own)}
    return _Subject(predict, test, run.input_shape, more)


def _packed(path: Path, given: DataSource | None) -> _Subject:
    packed = engine.load(path)
    packed._require_classifier()
    trained_on = packed._data or {"source": CUSTOM, "sha256": ""}
    source = trained_on["source"]
    if given is None and source == CUSTOM:
        raise InputError(f"{path} does not name its data: pass --data")
    # A file that is handed round keeps the path as it was typed, and not the trainer's folders.
    if given is None and not (dataset_name(source) or Path(source).expanduser().exists()):
        raise InputError(f"{path} was trained on {source}, which is not here: pass --data")
    data = loaded(source if given is None else given)
    if data.input_shape != packed.input_shape:
        raise InputError(
            f"{path} takes images of [channels, height, width] = {list(packed.input_shape)}, "
            f"but the data's are {list(data.input_shape)}"
        )
    unnamed = packed.classes is None and packed.output_shape == (len(data.classes),)
    classes = list(data.classes) if unnamed else packed._class_names()
    test = _in_classes(classes, data, trained_on["sha256"], path)
    return _Subject(packed.uncertainty, test, packed.input_shape, {})


def _in_classes(classes: list[str], data: Data, own_digest: str, owner: Path) -> Examples:
    outputs = {name: index for index, name in enumerate(classes)}
    unknown = [
        data.classes[i] for i in np.unique(data.test.labels) if data.classes[i] not in outputs
    ]
    if not unknown:
        translation = np.array([outputs.get(name, -1) for name in data.classes])
        return Examples(data.test.inputs, translation[data.test.labels])
    # IDX files number their classes, and the same data set by name has words for them.
    if digest_of(data) == own_digest:
        return data.test
    raise InputError(
        f"{owner} knows no class {unknown[0]!r}: its classes are {', '.join(classes[:12])}"
        + ", …" * (len(classes) > 12)
    )
