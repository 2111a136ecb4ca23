"""Scoring a run or a packed file with `boldsam.evaluate`."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from boldsam import evaluation, metrics
from boldsam._core.checks import whole
from boldsam._core.pictures import picture_format, write_picture
from boldsam.data import Examples
from boldsam.data.from_recipe import DataSource
from boldsam.engine.format.file import is_meant_as_packed, read
from boldsam.engine.format.graph import Graph
from boldsam.errors import InputError
from boldsam.evaluation.streams import heard_in, recordings_in
from boldsam.nn.outputs import full_precision
from boldsam.recipe import Recipe
from boldsam.runs._run import Run
from boldsam.runs.devices import AUTO, usable_device, using_threads
from boldsam.runs.exporting import packed_graph
from boldsam.runs.reporting import inspected, own_stream
from boldsam.store import Origin, OwnModel, StoredRun, load_model
from boldsam.tasks import Task, task_for


def evaluate(
    run: Run | str | os.PathLike[str],
    data: DataSource | None = None,
    model: OwnModel | None = None,
    *,
    label: str | None = None,
    normal: str | Iterable[str] = (),
    draws: int | None = None,
    ood: DataSource | None = None,
    sharpness: bool | int | float = False,
    reliability: str | os.PathLike[str] | None = None,
    predictions: str | os.PathLike[str] | None = None,
    corruptions: bool | str | os.PathLike[str] = False,
    bit_flips: bool = False,
    restarts: int = 0,
    examples: int | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> dict[str, Any]:
    """Score a run or a packed file on test data, and return the scores by name.

    A classifier has `accuracy`, `nll`, `ece`, `brier` and `examples`. It also has each
    class's `recall`, which is None if it has no examples, and the `confusion` matrix,
    whose rows are labels and whose columns are predictions, both in the order of `recall`.
    An average of several `draws` also gets its mean `entropy`, `aleatoric` and `epistemic`.
    Regression has `rmse`, `mae`, `r2` and `examples`.

    A model that listens for words has `missed` and `false_per_hour` at its `threshold`, their
    `curve`, and the `words` and `hours` that they rest on. It gets those from its own test data, or
    from `data` that names long recordings with their labels beside them.

    An anomaly model has `auroc`, the shares `missed` and `false_alarms` at its `threshold`, and
    their `curve` over all thresholds. A model with `unknown` has the share that it turns away:
    `unknown` of the known classes, `unseen_unknown` of any others, and `ood_unknown` of `ood`.

    Args:
        run: A run or a packed file.
        data: The data to score, by default the run's own. Its classes are matched to the run's by
            name, and its image files are scaled and cropped to fit. If it has no test part, all of
            it is scored.
        model: A fresh model of your own or its factory, as in `load`.
        label: The column of classes in `data`, if it has another name than in training.
        normal: For an anomaly model, the normal labels in `data`, if not those of training.
        draws: How many draws of a run's posterior to average, if not its recipe's number.
        ood: Foreign data, whose test images are scaled and cropped to fit. Adds `auroc`: how well
            `entropy`, and `epistemic`, tell them from the test images.
        sharpness: Adds `sharpness`: Eq. 13, on 2,000 training examples and 5 draws. It is the
            radius, k for binary weights and ρ for float ones, or True for 0.001 and 0.05.
        reliability: Draw the reliability diagram to this .png, .svg or .pdf file, and add its bins.
        predictions: Write the rows of `Run.predictions` to this CSV file.
        corruptions: Adds the `corruptions`' errors. It is `"generated"`, `"cifar10-c"`,
            `"cifar100-c"` or the path of that release. True takes the release for CIFAR by name,
            and otherwise generates them.
        bit_flips: Adds `bit_flips`: the accuracy under random flips, and under an attack's.
            A packed file has no gradients, so it is not attacked.
        restarts: Further attacks, which are slower and try their candidates by flipping them. The
            one that needs the fewest flips counts.
        examples: Use only this many test examples for each corruption and each count of flips.
        device: Where to run. By default a GPU if there is one, or wherever `model` is.
        threads: The most CPU threads to use. By default one for each core.
    """
    examples = None if examples is None else whole("examples", examples, 1)
    if examples and not (corruptions or bit_flips):
        raise InputError("examples limits corruptions and bit_flips alone: ask for one of them")
    if whole("restarts", restarts) and not bit_flips:
        raise InputError("restarts repeats the attack of bit_flips: ask for that too")
    normal = Recipe(normal=normal if isinstance(normal, str) else list(normal)).normal
    if reliability is not None:
        picture_format(plot := Path(reliability).expanduser())
    if predictions is not None:
        evaluation.refuse_other_table(table := Path(predictions).expanduser())
    with using_threads(None if threads is None else whole("threads", threads, 1)):
        is_packed = is_meant_as_packed(path := Path(run).expanduser())
        if (recordings := recordings_in(data)) and not _task_of(path).learns_normal:
            others = label, draws, ood, sharpness, reliability, predictions, corruptions, bit_flips
            if any(other not in (None, False) for other in others):
                raise InputError("a recording is scored by its events alone: leave out the rest")
            graph = read(path) if is_packed else _finished_graph(StoredRun(path), model)
            return heard_in(graph, recordings, torch.get_num_threads()).scores()
        if is_packed:
            if model is not None or draws is not None or sharpness is not False or restarts:
                raise InputError(
                    f"{path} is a packed file, which holds its model and draws, and has no "
                    "gradients: leave out model, draws, sharpness and restarts"
                )
            if device not in (None, AUTO, "cpu"):
                raise InputError(
                    f"{path} is a packed file, which runs on the CPU: leave out device"
                )
            subject = evaluation.packed_subject(path, data, label, threads, normal)
        else:
            stored = StoredRun(run)
            if bit_flips:
                evaluation.require_bits(stored)
            network = load_model(stored, model)
            if device is not None or not isinstance(model, nn.Module):
                network.to(usable_device(device or AUTO))
            subject = evaluation.stored_subject(stored, network, data, label, draws, normal)
        if predictions is not None and data is None:
            evaluation.require_unchanged(subject)
        task, test, predict = subject.task, subject.test, subject.predict
        asked = {"ood": ood, "reliability": reliability, "corruptions": corruptions or None}
        asked |= {"bit_flips": bit_flips or None}
        task.require_classes(*(key for key in asked if asked[key] is not None))
        if corruptions:
            named = subject.named if data is None else data
            release = evaluation.source_for(corruptions, named, test, len(subject.classes))
        foreign = None if ood is None else evaluation.foreign_inputs(ood, subject)

        prediction = predict(test.inputs)
        result = task.scores(prediction, test.labels)
        result |= task.details(prediction, test.labels, subject.classes)
        if subject.own_data is not None and is_packed:
            result |= _own_stream(read(path), None, test)
        elif subject.own_data is not None and stored.metrics.events:
            result |= _own_stream(packed_graph(stored, network), stored.record.background, test)
        if predictions is not None:
            if is_packed:
                inspection = evaluation.Inspection(subject, None, prediction)
            else:
                inspection = inspected(stored, network, subject, prediction)
            evaluation.write_rows(table, list(inspection.rows()))
        if sharpness is not False:
            source = subject.posterior or network
            result["sharpness"] = evaluation.mean_sharpness(
                stored, source, sharpness, subject.own_data
            )
        if foreign is not None:
            result["auroc"] = evaluation.auroc_against(prediction, strange := predict(foreign))
            if strange.unknown is not None:
                result["ood_unknown"] = float(strange.unknown.mean())
        if subject.unseen is not None:
            result["unseen_unknown"] = float(predict(subject.unseen.inputs).unknown.mean())
            result["unseen_examples"] = len(subject.unseen)
        if corruptions:
            result["corruptions"] = evaluation.measure_corruptions(predict, test, release, examples)
        if bit_flips and is_packed:
            result["bit_flips"] = evaluation.measure_file_faults(read(path), test, examples)
        elif bit_flips:
            limits = subject.own_data, examples, restarts
            found = evaluation.measure_bit_flips(stored, network, test, *limits)
            result["bit_flips"] = found | _with_reals(stored, network, test, examples)
        if reliability is not None:
            bins = metrics.reliability(prediction.probabilities, test.labels)
            write_picture(plot, evaluation.draw_reliability(bins, result["ece"]))
            rows = zip(*(column.tolist() for column in bins), strict=True)
            result["reliability"] = [dict(zip(bins._fields, r, strict=True)) for r in rows if r[0]]
    return result


def _task_of(path: Path) -> Task:
    if is_meant_as_packed(path):
        return task_for((read(path).data or {}).get("task"))
    return StoredRun(path).task


def _finished_graph(run: StoredRun, model: OwnModel | None) -> Graph:
    if not run.is_finished:
        raise InputError(f"{run.path} has no threshold yet: finish it with --resume")
    return packed_graph(run, load_model(run, model))


def _own_stream(graph: Graph, origin: Origin | None, words: Examples) -> dict[str, Any]:
    """Score a model that listens on its test words and its test background. Others get nothing."""
    heard = own_stream(graph, origin, words)
    return heard.scores() if heard else {}


@full_precision()
def _with_reals(
    run: StoredRun, network: nn.Module, test: Examples, examples: int | None
) -> dict[str, Any]:
    """Measure the accuracy when the real values flip too, stored as in the run's packed file."""
    try:
        graph = packed_graph(run, network)
    except InputError as error:
        warnings.warn(f"the real values were not flipped: {error}", stacklevel=3)
        return {}
    found = evaluation.measure_file_faults(graph, test, examples)
    return {key: found[key] for key in ("real_bits", "random_with_reals")}
