"""A float model in int8 on four runtimes. Each reports how many products really run in int8."""

import copy
import logging
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from torch import Tensor, nn

import boldsam

_PRODUCTS = ("Conv", "Gemm", "MatMul", "FullyConnected")


class Peer(NamedTuple):
    run: Callable[[], object]
    int8_products: int
    float_products: int


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, x: Tensor) -> None:
        self._batches = iter([{"input": x.numpy()}])

    def get_next(self) -> Any:
        return next(self._batches, None)


def quantised_onnx(model: nn.Module, x: Tensor, folder: Path) -> Path:
    """Static, with unsigned activations and signed weights a channel: what VNNI multiplies."""
    logging.getLogger().setLevel(logging.ERROR)
    plain = boldsam.export.save(model, folder / "float.onnx", x)
    # This folds each norm into its convolution, which would otherwise go back to float for it.
    quantization.quant_pre_process(plain, folder / "folded.onnx", skip_symbolic_shape=True)
    quantization.quantize_static(
        folder / "folded.onnx",
        folder / "int8.onnx",
        _Calibration(x),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    return folder / "int8.onnx"


def taking_bytes(path: Path) -> Path:
    """Without the step that quantises its input, since the engine is given bytes too."""
    model = onnx.load(path)
    first = next(node for node in model.graph.node if node.op_type == "QuantizeLinear")
    for node in model.graph.node:
        node.input[:] = [first.input[0] if own == first.output[0] else own for own in node.input]
    model.graph.node.remove(first)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    del model.graph.value_info[:]
    onnx.save(model, path := path.with_name("bytes.onnx"))
    return path


def in_litert(path: Path, x: np.ndarray, threads: int) -> Peer:
    """For a .tflite file that is int8 throughout. XNNPACK runs it."""
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(str(path), num_threads=threads)
    (source,), (result,) = model.get_input_details(), model.get_output_details()
    model.resize_tensor_input(source["index"], x.shape)
    model.allocate_tensors()
    weights = [t for t in model.get_tensor_details() if len(t["quantization_parameters"]["scales"])]
    products = sum(t["dtype"] == np.int32 for t in weights)  # Each has one bias.

    def run() -> np.ndarray:
        model.set_tensor(source["index"], x)
        model.invoke()
        return model.get_tensor(result["index"])

    return Peer(run, products, 0)


def in_onnxruntime(path: Path, x: np.ndarray, threads: int) -> Peer:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.optimized_model_filepath = str(path.with_name("as-run.onnx"))
    session = onnxruntime.InferenceSession(path, options)
    kinds = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    int8 = [k.startswith("Q") or "Integer" in k for k in kinds if any(p in k for p in _PRODUCTS)]
    return Peer(lambda: session.run(None, {"input": x}), sum(int8), int8.count(False))


def in_openvino(path: Path, x: np.ndarray, threads: int) -> Peer:
    sys.modules["openvino_telemetry"] = None  # OpenVINO then sends no usage reports.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    try:
        compiled = core.compile_model(model, "CPU", settings)
    except RuntimeError:  # Its fused pointwise code runs out of registers on the mlp.
        compiled = core.compile_model(model, "CPU", settings | {"SNIPPETS_MODE": "DISABLE"})
    layers = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
    int8 = [
        layer["runtimePrecision"].astype(str) in ("u8", "i8")
        for layer in layers
        if layer["layerType"].astype(str).startswith(_PRODUCTS)
    ]
    request = compiled.create_infer_request()
    return Peer(lambda: request.infer([x], share_inputs=True), sum(int8), int8.count(False))


def in_torch(model: nn.Module, calibration: Tensor, x: Tensor, library: str) -> Peer:
    from torch.ao.nn import quantized
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    with warnings.catch_warnings(action="ignore"):
        torch.backends.quantized.engine = library
        mapping = get_default_qconfig_mapping(library)
        prepared = quantize_fx.prepare_fx(copy.deepcopy(model), mapping, (calibration,))
        prepared(calibration)
        converted = quantize_fx.convert_fx(prepared)
    int8, floats = (
        sum(isinstance(layer, kind.Conv2d | kind.Linear) for layer in converted.modules())
        for kind in (quantized, nn)
    )

    def run() -> Tensor:
        torch.backends.quantized.engine = library
        return converted(x)

    return Peer(run, int8, floats)
