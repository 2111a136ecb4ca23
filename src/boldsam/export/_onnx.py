"""Export a model to ONNX through torch's own exporter, and to QONNX from that."""

import json
import re
from importlib.metadata import version
from typing import Any

import torch
from torch import nn

from boldsam._core.version import __version__
from boldsam.errors import InputError
from boldsam.export._plain_pools import PlainPools
from boldsam.export._trace import Example, capture, failing_clearly

_OPSET = 18
_LEAST_VERSIONS = {"onnx": (1, 18), "onnxscript": (0, 6)}
_NO_LIMITS: dict[str, Any] = {"input_size_limit": 1 << 31, "output_size_limit": 1 << 31}


def _require_packages() -> None:
    for name, least in _LEAST_VERSIONS.items():
        try:
            found = version(name)
        except ImportError as error:
            raise InputError(
                "ONNX export needs more packages: pip install onnx onnxscript"
            ) from error
        if tuple(map(int, re.findall(r"\d+", found))) < least:
            raise InputError(
                f"{name} {found} is too old to export, which needs {least[0]}.{least[1]}: pip "
                "install --upgrade onnx onnxscript"
            )


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}_{at}" if at else stem for at in range(count)]


def to_onnx(
    model: nn.Module, example: Example, outputs: int, metadata: dict[str, Any], quantised: bool
) -> bytes:
    """Return the bytes of the model's ONNX file, or with `quantised` of its QONNX file.

    ONNX takes any batch size. QONNX tools need fixed shapes, so there it is the example's.
    """
    _require_packages()
    import onnx
    from onnxscript import ir, optimizer

    from boldsam.export._qonnx import to_qonnx

    with PlainPools():
        captured = capture(model, example, any_batch=not quantised)
    with failing_clearly("the model has no ONNX form"):
        # Its optimiser would fold the norms into the weights, which would then not be ±1.
        program = torch.onnx.export(
            captured,
            input_names=_numbered("input", len(example.tensors())),
            output_names=_numbered("output", outputs),
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        converted, passes = program.model, ir.passes.common
        optimizer.inline(converted)
        passes.ShapeInferencePass()(converted)
        optimizer.fold_constants(converted, should_fold=lambda _: True, **_NO_LIMITS)
        if quantised:
            passes.ShapeInferencePass()(converted)  # Some shapes follow only from what was folded.
            to_qonnx(converted)
        optimizer.remove_unused_nodes(converted)
        passes.LiftConstantsToInitializersPass(True, size_limit=0)(converted)
        passes.NameFixPass()(converted)
        # These hold stack traces, with the paths of the machine that exported.
        passes.ClearMetadataAndDocStringPass()(converted)
    _tidy_values(converted.graph)
    converted.producer_name, converted.producer_version = "boldsam", __version__
    converted.metadata_props.update(
        {k: json.dumps(v) for k, v in metadata.items() if v is not None}
    )
    with failing_clearly("the model's ONNX form is not valid"):
        content = ir.to_proto(converted).SerializeToString()
        onnx.checker.check_model(content, full_check=True)
    return content


def _tidy_values(graph: Any) -> None:
    """Drop the exporter's notes on each value, and name the free batch dimension "batch"."""
    batch = graph.inputs[0].shape[0]
    for value in graph.initializers.values():
        value.shape = value.const_value.shape  # Folding leaves some sizes unknown.
    results = (value for node in graph for value in node.outputs)
    for value in (*graph.inputs, *graph.initializers.values(), *results):
        value.metadata_props.clear()
        if value.shape is not None and not isinstance(batch, int):
            value.shape = type(value.shape)(
                ["batch" if size == batch else size for size in value.shape]
            )
