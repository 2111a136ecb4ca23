"""Checking what `save` is given, and writing the file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from boldsam.engine.exporting import FORMATS, ONNX_FORMATS, format_of, write, write_graph
from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.format.shapes import MAX_DRAWS, GraphError, check_draws, check_labels, require
from boldsam.errors import InputError
from boldsam.export._builder import EXAMPLES
from boldsam.export._trace import Example, frozen_copy, traced_graph
from boldsam.export.direct import direct_graph, has_stock_layers
from boldsam.inputs.kinds import preprocessing_from
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.tasks.alarm import Alarm

FORMATS = FORMATS
"""The formats that a model can be saved in."""


def save(
    model: nn.Module | Iterable[nn.Module],
    path: str | os.PathLike[str],
    example: Tensor | np.ndarray | tuple[Any, ...] | Mapping[str, Any],
    classes: Sequence[str] | None = None,
    preprocessing: Mapping[str, Any] | None = None,
    *,
    format: str | None = None,
    reals: str | None = None,
) -> Path:
    """Write what `model` computes in eval mode to one file, and return its path.

    Args:
        model: Takes one float tensor and returns one, with the batch first. It is not changed.
            For ONNX and QONNX it may take and return several tensors.
            Several classifiers, such as `posterior.models(8)`, make a file that averages them.
        path: The file. An earlier export is replaced, once the new one is whole. Any other file
            there is an error.
        example: A batch of inputs. Only its shape matters. Several inputs come as a tuple of
            arguments, or a mapping of them.
        classes: The name of each output.
        preprocessing: `{"mean": ..., "std": ...}`, one value or one a channel, if the model takes
            images as (pixel/255 − mean)/std. `predict` needs it. Add `"columns"` if it takes
            floats as (x − mean)/std: a table's names for them, or None.
        format: One of `FORMATS`. By default `"onnx"` if `path` ends in .onnx, `"qonnx"` for
            .qonnx, `"c"` for .c, which also writes a header and build files, else `"packed"`.
            A suffix that promises another format, such as .tflite or .pt, is refused.
        reals: How a packed file stores what is not a bit. `"float32"`, the default, is exact.
            `"float16"` halves it. `"int8"` gives each weight a byte, with a scale for each
            filter, and stores the other values as float16. `"protected"` is for memory that flips
            bits: it stores them in fixed point, with check bits that mend them.
    """
    return save_with_data(model, path, example, classes, preprocessing, format, reals, None)


def save_with_data(
    model: Any,
    path: str | os.PathLike[str],
    example: Any,
    classes: Sequence[str] | None,
    preprocessing: Mapping[str, Any] | Preprocessing | None,
    format: str | None,
    reals: str | None,
    data: dict[str, Any] | None,
    events: dict[str, Any] | None = None,
    alarm: Alarm | None = None,
) -> Path:
    path = Path(path).expanduser()
    format = format_of(path, format, reals)
    if isinstance(classes, str):
        raise InputError(f"classes must be a list of names, not the one text {classes!r}")
    inputs = _inputs(example, format)
    shape = inputs.tensors()[0].shape[1:]
    several = isinstance(model, Iterable) and not isinstance(model, nn.Module | str)
    models = (frozen_copy(one, inputs) for one in (model if several else [model]))
    labels: dict[str, Any] = {
        "classes": None if classes is None else tuple(map(str, classes)),
        "preprocessing": _standardization(preprocessing, (*shape, 1)[0]),
        **({"alarm": alarm} if alarm else {}),
    }
    try:
        if format not in ONNX_FORMATS:
            graph = _graph_of(
                models, inputs.arguments[0], labels | {"data": data, "events": events}
            )
            return write_graph(graph, path, format, reals)
        if several:
            raise InputError(f"{format} holds one model: export several as a packed file")
        return write(path, format, _onnx_of(*next(models), inputs, labels, format))
    except GraphError as error:
        raise InputError(f"cannot export the model: {error}") from error


def graph_of(
    model: nn.Module,
    shape: Sequence[int],
    classes: tuple[str, ...] | None = None,
    preprocessing: Preprocessing | None = None,
    alarm: Alarm | None = None,
) -> Graph:
    inputs = _inputs(torch.zeros(1, *shape), "packed")
    labels = {"classes": classes, "preprocessing": preprocessing, "alarm": alarm}
    try:
        return _graph_of([frozen_copy(model, inputs)], inputs.arguments[0], labels)
    except GraphError as error:
        raise InputError(f"cannot export the model: {error}") from error


def _onnx_of(
    model: nn.Module, outputs: Any, inputs: Example, labels: dict[str, Any], format: str
) -> bytes:
    from boldsam.export._onnx import to_onnx

    if not (results := [x for x in tree_leaves(outputs) if isinstance(x, Tensor)]):
        raise InputError(f"the model must return tensors, not a {type(outputs).__name__}")
    shape = tuple(inputs.tensors()[0].shape[1:])
    check_labels(graph := _without_score(Graph(shape, [], tuple(results[0].shape[1:]), **labels)))
    labels = {key: graph.interface()[key] for key in labels}
    return to_onnx(model, inputs, len(results), labels, quantised=format == "qonnx")


def _graph_of(models: Iterable[tuple[nn.Module, Any]], x: Tensor, labels: dict[str, Any]) -> Graph:
    shape, outputs = tuple(x.shape[1:]), set()
    draws: list[list[Node]] = []
    for model, result in models:
        if not isinstance(result, Tensor):
            raise InputError(
                f"the model must return one tensor, not a {type(result).__name__}: wrap it in a "
                "module that picks one, or export to ONNX"
            )
        require(len(draws) < MAX_DRAWS, f"a file holds at most {MAX_DRAWS} draws")
        draws.append((lowered := _lowered(model, shape)).nodes)
        outputs.add(lowered.output_shape)
    require(len(outputs) == 1, "give at least one model, and all with outputs of one shape")
    graph = Graph(shape, draws[0], outputs.pop(), **labels, further_draws=tuple(draws[1:]))
    check_draws(graph := _without_score(graph))
    return graph


def _without_score(graph: Graph) -> Graph:
    """Leave the score of `unknown` out of a graph's output shape."""
    return replace(graph, output_shape=(graph.output_shape[0] - 1,)) if graph.turns_away else graph


def _lowered(model: nn.Module, shape: tuple[int, ...]) -> Graph:
    if has_stock_layers(model):
        with suppress(InputError):  # A trace can lower more, and says best what it cannot.
            return direct_graph(model, shape)
    return traced_graph(model, shape)


def _inputs(example: Any, format: str) -> Example:
    """Convert an example to float32 on the CPU, at the batch size that the format is traced at."""
    given = Example(example if isinstance(example, tuple) else (example,), {})
    given = Example((), dict(example)) if isinstance(example, Mapping) else given
    is_onnx = format in ONNX_FORMATS
    is_one = len(given.arguments) == 1 and (
        not is_onnx or not isinstance(given.arguments[0], tuple | list | dict)
    )
    is_indices = is_one and "int" in str(getattr(given.arguments[0], "dtype", ""))
    if is_one and not (is_indices and is_onnx):
        batch, *shape = _shape_of(given.arguments[0])
        return Example((torch.zeros(batch if format == "qonnx" else EXAMPLES, *shape),), {})
    given = tree_map_only(np.ndarray, torch.tensor, given)
    if not (tensors := given.tensors()) or not tensors[0].dim() or not tensors[0].numel():
        _shape_of(example)
    if not is_onnx:
        raise InputError(
            "a packed file takes one batch of floats as its example: for several inputs, export "
            "to ONNX"
        )

    def traced(x: Tensor) -> Tensor:
        x = x.detach().to("cpu", torch.float32 if x.is_floating_point() else None, copy=True)
        is_single = format == "onnx" and len(tensors[0]) == 1 and x.shape[:1] == (1,)
        return torch.cat([x, x]) if is_single else x  # The tracer takes a size of 1 as fixed.

    return tree_map_only(Tensor, traced, given)


def _shape_of(example: Any) -> tuple[int, ...]:
    given = f"a {type(example).__name__}"
    if isinstance(example, Tensor | np.ndarray):
        if "float" in str(example.dtype) and example.ndim >= 2 and 0 not in example.shape:
            return tuple(example.shape)
        given = f"{example.dtype} of shape {list(example.shape)}"
    raise InputError(f"example must be one batch of floats, with the batch first, not {given}")


def _standardization(given: Any, channels: int) -> Preprocessing | None:
    if given is None or isinstance(given, Preprocessing):
        return given
    try:
        parts = dict(given)
        for key, value in parts.items():
            if key == "pixel_range":
                parts[key] = list(map(float, value))
            elif key == "limits":
                parts[key] = value
            elif key != "columns":
                parts[key] = np.broadcast_to(np.ravel(value), channels).astype(float).tolist()
            elif value is not None:
                parts[key] = list(map(str, value))
        return preprocessing_from(parts)
    except (TypeError, ValueError) as error:
        raise InputError(
            'preprocessing must be {"mean": ..., "std": ...}, each with one value or '
            f"one for each of {channels} channels"
        ) from error
