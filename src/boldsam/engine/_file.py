"""The packed file: safetensors, with the graph as JSON in its metadata."""

import hashlib
import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from boldsam._core.formats import checked_version, upgraded, version_of
from boldsam.engine._graph import Graph, Node
from boldsam.engine._shapes import TYPE_NAMES, GraphError, check_draws, require, wholes
from boldsam.errors import InputError
from boldsam.inputs.standardization import preprocessing_from

FORMAT = "boldsam-packed"

_STORED_TYPES = {"U8", "F32", "I32"}
_GRAPH: dict[str, Any] = {"input_shape": list, "output_shape": list, "classes": list | None}
_GRAPH |= {"preprocessing": dict | None, "data": dict | None, "nodes": list}
_FURTHER = {"columns": list | None, "pixel_range": list}
_READING = {"image_size": int | str, "label": str, "group": str, "copies": str}


def checksum(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for _, array in sorted(arrays.items()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _encode_nodes(listed: list[Node], prefix: str, arrays: dict[str, np.ndarray]) -> list[Any]:
    nodes = []
    for index, node in enumerate(listed):
        described = {}
        for role, tensor in node.tensors.items():
            stored = np.packbits(tensor, bitorder="little") if tensor.dtype == bool else tensor
            first = arrays.get(f"{index}.{role}")
            if first is None or first.dtype != stored.dtype or not np.array_equal(first, stored):
                arrays[f"{prefix}{index}.{role}"] = np.ascontiguousarray(stored)
            described[role] = {"type": TYPE_NAMES[tensor.dtype], "shape": tensor.shape}
        fields = {"op": node.op, "name": node.name, "inputs": node.inputs}
        nodes.append(fields | {"settings": node.settings, "tensors": described})
    return nodes


def encode(graph: Graph) -> bytes:
    arrays: dict[str, np.ndarray] = {}
    document = graph.interface() | {"nodes": _encode_nodes(graph.nodes, "", arrays)}
    if graph.further_draws:
        document["further_draws"] = [
            _encode_nodes(nodes, f"{draw}/", arrays)
            for draw, nodes in enumerate(graph.further_draws, 1)
        ]
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    header = {"format": FORMAT, "version": str(version_of("packed")), "graph": text}
    return save(arrays, header | {"sha256": checksum(text, arrays)})


def is_meant_as_packed(path: Path) -> bool:
    """For commands that take a run or a packed file. A run's checkpoint stands for its run."""
    if path.name in ("checkpoint.safetensors", "run.json"):
        return path.is_file() and not (path.parent / "run.json").exists()
    return path.is_file() or (path.suffix == ".safetensors" and not path.exists())


def read(path: Path) -> Graph:
    """A graph whose every shape and index has been checked, after any migrations.

    Those get {"graph": the parsed JSON, "tensors": the stored arrays by name}.
    """
    if not path.is_file():
        what = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {what}: give a file that `boldsam export` wrote")
    try:
        with safe_open(path, "np") as file:
            header, names = file.metadata() or {}, file.keys()
            if header.get("format") != FORMAT:
                raise InputError(
                    f"{path} is no packed model: make one with `boldsam export RUN --out FILE`"
                )
            version = checked_version("packed", header.get("version"), path)
            types = {file.get_slice(name).get_dtype() for name in names}
            require(types <= _STORED_TYPES, "it holds a tensor of an unknown type")
            arrays = {name: file.get_tensor(name) for name in names}
        text = header.get("graph", "")
        require(header.get("sha256") == checksum(text, arrays), "its checksum does not match")
        content = upgraded("packed", version, {"graph": _parsed(text), "tensors": arrays}, path)
        graph = _decode(content["graph"], content["tensors"])
        check_draws(graph)
    except SafetensorError as error:
        raise InputError(
            f"{path} is cut short, or is no packed model ({error}): export it again"
        ) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except GraphError as error:
        raise InputError(f"{path} is damaged: {error}. Export it again") from error
    return graph


def _fields(document: Any, what: str, **kinds: Any) -> list[Any]:
    require(
        isinstance(document, dict)
        and document.keys() == kinds.keys()
        and all(isinstance(document[key], kind) for key, kind in kinds.items()),
        f"{what} must hold {', '.join(kinds)}, each of the right type",
    )
    return [document[key] for key in kinds]


def _parsed(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            return document
    raise GraphError("its graph is no JSON object")


def _decode(document: dict[str, Any], arrays: dict[str, np.ndarray]) -> Graph:
    further = document.pop("further_draws", [])
    are_lists = isinstance(further, list) and all(isinstance(draw, list) for draw in further)
    require(are_lists, "further_draws must hold lists of nodes")
    *shapes, classes, preprocessing, data, listed = _fields(document, "the graph", **_GRAPH)
    nodes = _decode_nodes(listed, "", arrays)
    draws = tuple(_decode_nodes(own, f"{draw}/", arrays) for draw, own in enumerate(further, 1))
    if preprocessing is not None:
        more = {key: kind for key, kind in _FURTHER.items() if key in preprocessing}
        require(len(more) < 2, "preprocessing is for images or for floats, not both")
        _fields(preprocessing, "preprocessing", mean=list, std=list, **more)
        preprocessing = preprocessing_from(preprocessing)
    if data is not None:
        reading = {key: kind for key, kind in _READING.items() if key in data}
        _fields(data, "data", source=str, sha256=str, **reading)
    classes = None if classes is None else tuple(classes)
    return Graph(tuple(shapes[0]), nodes, tuple(shapes[1]), classes, preprocessing, data, draws)


def _decode_nodes(listed: list[Any], prefix: str, arrays: dict[str, np.ndarray]) -> list[Node]:
    nodes = []
    for index, item in enumerate(listed):
        op, name, inputs, settings, described = _fields(
            item, f"node {index}", op=str, name=str, inputs=list, settings=dict, tensors=dict
        )
        tensors = {
            role: _tensor(prefix, f"{index}.{role}", own, arrays) for role, own in described.items()
        }
        nodes.append(Node(op, tuple(inputs), settings, tensors, name))
    return nodes


def _tensor(prefix: str, key: str, described: Any, arrays: dict[str, np.ndarray]) -> np.ndarray:
    key = prefix + key if prefix + key in arrays else key  # Or it is the same as the first draw's.
    what = f"the tensor {key!r:.40}"
    kind, shape = _fields(described, what, type=str, shape=list)
    require(key in arrays, f"{what} is missing")
    require(len(wholes(shape, f"the shape of {what}")) <= 4, f"{what} has over 4 dimensions")
    stored, size = arrays[key], math.prod(shape)
    expected = ("uint8", (-(-size // 8),)) if kind == "bits" else (kind, tuple(shape))
    require((stored.dtype.name, stored.shape) == expected, f"{what} is not what the graph says")
    if kind != "bits":
        return stored
    return np.unpackbits(stored, count=size, bitorder="little").view(bool).reshape(shape)
