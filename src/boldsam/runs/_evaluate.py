"""Scoring a model on examples."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boldsam import engine, metrics
from boldsam.data import Data, Examples
from boldsam.data import load as load_data
from boldsam.data._examples import digest_of
from boldsam.data._load import dataset_name
from boldsam.engine._file import is_meant_as_packed
from boldsam.errors import InputError, TrainingError
from boldsam.runs._defaults import CUSTOM
from boldsam.runs._run import Run, as_run, load

DataSource = Data | str | os.PathLike[str]

_BATCH = 256


@torch.no_grad()
def score(
    model: nn.Module, examples: Examples, preprocess: Callable[[np.ndarray], Tensor]
) -> dict[str, Any]:
    """Leaves the model in eval mode."""
    model.eval()
    like = next(model.parameters())
    batches = (examples.inputs[at : at + _BATCH] for at in range(0, len(examples), _BATCH))
    logits = torch.cat([model(preprocess(images).to(like)).cpu() for images in batches])
    if not logits.isfinite().all():
        raise TrainingError("the model's outputs are not finite: train with a lower lr or real_lr")
    return _scores(logits.double().softmax(dim=1).numpy(), examples)


def _scores(probabilities: np.ndarray, examples: Examples) -> dict[str, Any]:
    return {
        "accuracy": metrics.accuracy(probabilities, examples.labels),
        "nll": metrics.negative_log_likelihood(probabilities, examples.labels),
        "ece": metrics.expected_calibration_error(probabilities, examples.labels),
        "examples": len(examples),
    }


def stored_source(run: Run) -> str:
    """Where the run's data was, as a name or an absolute path."""
    if run.recipe["data"] == CUSTOM and "location" not in run._record["data"]:
        raise InputError(f"{run.path} was trained on data held in memory: pass the data again")
    return run._record["data"].get("location", run.recipe["data"])


def own_data(run: Run, given: DataSource | None) -> Data:
    """The data that the run was trained on, wherever it now is."""
    source = stored_source(run) if given is None else given
    data = source if isinstance(source, Data) else load_data(source)
    if digest_of(data) != run._record["data"]["sha256"]:
        raise InputError(
            f"the data is not what {run.path} was trained on ({run.recipe['data']}, as it was then)"
        )
    return data


def evaluate(
    run: Run | str | os.PathLike[str],
    data: DataSource | None = None,
    model: nn.Module | None = None,
) -> dict[str, Any]:
    """`accuracy`, `nll`, `ece` and `examples` of a run or a packed file, on test data.

    `data` defaults to the run's own. Its classes are matched to the run's by name. `model` is as
    in `load`.
    """
    if not isinstance(run, Run) and is_meant_as_packed(path := Path(run).expanduser()):
        if model is not None:
            raise InputError(f"{path} is a packed file, which holds its model: leave out model=")
        return _evaluate_packed(path, data)
    run = as_run(run)
    model = load(run, model)
    if not isinstance(data, Data):
        data = load_data(stored_source(run) if data is None else data)
    examples = _in_classes(run.classes, data, run._record["data"]["sha256"], run.path)
    return score(model, examples, run.preprocess)


def _evaluate_packed(path: Path, data: DataSource | None) -> dict[str, Any]:
    packed = engine.load(path)
    packed._require_classifier()
    trained_on = packed._data or {"source": CUSTOM, "sha256": ""}
    source = trained_on["source"]
    if data is None and source == CUSTOM:
        raise InputError(f"{path} does not name its data: pass --data")
    # A file that is handed round keeps the path as it was typed, and not the trainer's folders.
    if data is None and not (dataset_name(source) or Path(source).expanduser().exists()):
        raise InputError(f"{path} was trained on {source}, which is not here: pass --data")
    if not isinstance(data, Data):
        data = load_data(source if data is None else data)
    if data.input_shape != packed.input_shape:
        raise InputError(
            f"{path} takes images of [channels, height, width] = {list(packed.input_shape)}, "
            f"but the data's are {list(data.input_shape)}"
        )
    unnamed = packed.classes is None and packed.output_shape == (len(data.classes),)
    classes = list(data.classes) if unnamed else packed._class_names()
    examples = _in_classes(classes, data, trained_on["sha256"], path)
    return _scores(packed.probabilities(examples.inputs), examples)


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
