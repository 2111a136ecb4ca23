"""The packed file: safetensors, which holds the graph as compressed JSON, and the tensors."""

import hashlib
import json
import math
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from boldsam.engine.format.bounds import value_bounds
from boldsam.engine.format.damage import checks_of, require_slight_damage
from boldsam.engine.format.deflating import compressed, inflated
from boldsam.engine.format.graph import Graph, Node
from boldsam.engine.format.shapes import (
    TYPE_NAMES,
    GraphError,
    check_draws,
    require,
    value_shapes,
    wholes,
)
from boldsam.engine.format.storage import PROTECTED, Part, Stream, stored
from boldsam.errors import InputError
from boldsam.inputs.kinds import preprocessing_from
from boldsam.migrations.formats import checked_version, upgraded, version_of
from boldsam.tasks import TASKS, task_for
from boldsam.tasks.alarm import Alarm

FORMAT = "boldsam-packed"

# What a file may expand to: an allowance for any file, and more for each of its bytes. Parsed JSON
# takes up to 25 times its text, and an element takes four bytes.
_TEXT, _TEXT_A_BYTE = 8_000_000, 8
_ELEMENTS, _ELEMENTS_A_BYTE = 1 << 27, 1 << 10
_STORED_TYPES = {"U8", "F32", "I32"}
_GRAPH: dict[str, Any] = {"input_shape": list, "output_shape": list, "classes": list | None}
_GRAPH |= {"preprocessing": dict | None, "data": dict | None, "nodes": list}
_READING: dict[str, Any] = {"image_size": int | str, "label": str, "group": str, "copies": str}
_READING |= {"reader": int, "task": str, "time": str, "window": int | float, "hop": int | float}
_READING |= {"scored": str, "background": str, "background_sha256": str}
_READING |= {"no_header": bool, "test_groups": list, "categorical": list, "ignore": list}
_READING |= {"normal": list, "grey": bool}


def checksum(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for _, array in sorted(arrays.items()):
        digest.update(array.tobytes())
    return digest.hexdigest()


def is_shared(node: Node, role: str, index: int, first: list[Node]) -> bool:
    """Tell whether a further draw's tensor equals the `first` draw's, and so takes no bytes."""
    same, own = first[index].tensors.get(role) if index < len(first) else None, node.tensors[role]
    if same is None or role in node.protected:
        return False
    return same.dtype == own.dtype and np.array_equal(same, own)


def _encode_nodes(listed: list[Node], first: list[Node], parts: list[Part]) -> list[Any]:
    nodes = []
    for index, node in enumerate(listed):
        described = {}
        for role, tensor in node.tensors.items():
            described[role] = {"type": TYPE_NAMES[tensor.dtype], "shape": tensor.shape}
            if not is_shared(node, role, index, first):
                form, content = stored(tensor, node.protected.get(role))
                described[role] |= form
                parts.append(Part(role, content, role in node.protected))
        back = [index + 1 - value for value in node.inputs]  # Distances repeat, so they compress.
        fields = {"op": node.op, "name": node.name, "inputs": back}
        nodes.append(fields | {"settings": node.settings, "tensors": described})
    return nodes


def encode(graph: Graph) -> bytes:
    """Return the bytes of a graph's packed file. The same graph always gives the same bytes."""
    parts: list[Part] = []
    document = {"nodes": _encode_nodes(graph.nodes, [], parts)}
    if graph.further_draws:
        further = [_encode_nodes(nodes, graph.nodes, parts) for nodes in graph.further_draws]
        document["further_draws"] = further
    arrays = _arrays(compressed(graph.interface(), document), parts)
    _inflated(arrays)  # Write nothing that `read` would refuse.
    _require_in_proportion(graph, arrays)
    header = {"format": FORMAT, "version": str(version_of("packed"))}
    header |= {"checks": checks_of(parts)} if any(part.is_protected for part in parts) else {}
    content = save(arrays, header | {"sha256": checksum("", arrays)})
    # safetensors writes the metadata in a random order.
    end = 8 + int.from_bytes(content[:8], "little")
    text = json.dumps(json.loads(content[8:end]), separators=(",", ":"), sort_keys=True)
    return content[:8] + text.encode().ljust(end - 8) + content[end:]


def _arrays(graph: Any, parts: list[Part]) -> dict[str, np.ndarray]:
    values = b"".join(part.content for part in parts)
    return {"graph": np.frombuffer(graph, np.uint8), "values": np.frombuffer(values, np.uint8)}


def _size(arrays: dict[str, np.ndarray]) -> int:
    return sum(array.nbytes for array in arrays.values())


def _require_in_proportion(graph: Graph, arrays: dict[str, np.ndarray]) -> None:
    """Raise if running the graph could take far more memory than a file of its size needs."""
    most, count = _ELEMENTS + _ELEMENTS_A_BYTE * _size(arrays), 0
    for draw in graph.draws():
        count += sum(map(math.prod, shapes := value_shapes(draw)))
        for node in draw.nodes:
            count += sum(tensor.size for tensor in node.tensors.values())
            if padding := node.settings.get("padding"):
                height, width, channels = shapes[node.inputs[0]]
                padded = (height + sum(padding[::2])) * (width + sum(padding[1::2]))
                count += (padded - height * width) * channels
    require(count <= most, f"it computes {count:,} values, and the limit for its size is {most:,}")


def is_meant_as_packed(path: Path) -> bool:
    """Return whether a path names a packed file and not a run. A checkpoint stands for its run."""
    if path.name in ("checkpoint.safetensors", "run.json"):
        return path.is_file() and not (path.parent / "run.json").exists()
    return path.is_file() or (path.suffix == ".safetensors" and not path.exists())


def read(path: Path, exactly: bool = False) -> Graph:
    """Read a packed file into a graph, and check its every shape and index.

    With `exactly`, flipped bits that cannot be mended are an error, however few they are.
    Migrations get {"graph": the parsed JSON, "tensors": the stored arrays by name}.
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
        is_whole = header.get("sha256") == checksum(text, arrays)
        require(is_whole or _is_protected(arrays), "its checksum does not match")
        document = _parsed(text or _inflated(arrays))
        content = upgraded("packed", version, {"graph": document, "tensors": arrays}, path)
        stream = Stream(content["tensors"]["values"])
        graph = _decode(content["graph"], stream)
        require(not len(stream.rest), "it holds values that no node uses")
        check_draws(graph)
        if graph.exponents:
            value_bounds(graph, checks=True)
        _require_in_proportion(graph, arrays)
        if not is_whole:
            outcome = "The check bits have mended them all"
            if header.get("sha256") != checksum(text, _arrays(arrays["graph"], stream.parts)):
                require_slight_damage(
                    stream.parts, header.get("checks", "" if version > 3 else None)
                )
                require(
                    not exactly,
                    "some of its one-bit weights have flipped, and a copy would hide it",
                )
                outcome = "Its real values are mended, but some one-bit weights stay flipped"
            warnings.warn(f"bits of {path} have flipped. {outcome}", stacklevel=3)
    except SafetensorError as error:
        raise InputError(
            f"{path} is cut short, or is no packed model ({error}): export it again"
        ) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except GraphError as error:
        raise InputError(f"{path} is damaged: {error}. Export its run again") from error
    return graph


def _fields(document: Any, what: str, **kinds: Any) -> list[Any]:
    require(
        isinstance(document, dict)
        and document.keys() == kinds.keys()
        and all(isinstance(document[key], kind) for key, kind in kinds.items()),
        f"{what} must hold {', '.join(kinds)}, each of the right type",
    )
    return [document[key] for key in kinds]


def _inflated(arrays: dict[str, np.ndarray]) -> bytes:
    are_bytes = all(array.dtype == np.uint8 and array.ndim == 1 for array in arrays.values())
    require(are_bytes and sorted(arrays) == ["graph", "values"], "it must hold graph and values")
    return inflated(arrays["graph"].tobytes(), _TEXT + _TEXT_A_BYTE * _size(arrays))


def _is_protected(arrays: dict[str, np.ndarray]) -> bool:
    """Return whether a file has protected values, and so is meant to outlive flipped bits."""
    with suppress(GraphError):
        return f'"form":"{PROTECTED}"'.encode() in _inflated(arrays)
    return False


def _parsed(text: str | bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            return document
    raise GraphError("its graph is no JSON object")


def _decode(document: dict[str, Any], stream: Stream) -> Graph:
    further, events = document.pop("further_draws", []), document.pop("events", None)
    exponents = document.pop("exponents", None)
    require(isinstance(exponents, list | None), "exponents must be a list")
    if (alarm := document.pop("alarm", None)) is not None:
        kinds: Any = {"normal": list | None, "ranges": list | None}
        alarm = Alarm(*_fields(alarm, "the threshold", threshold=float, rate=float, **kinds))
    are_lists = isinstance(further, list) and all(isinstance(draw, list) for draw in further)
    require(are_lists, "further_draws must hold lists of nodes")
    *shapes, classes, preprocessing, data, listed = _fields(document, "the graph", **_GRAPH)
    nodes = _decode_nodes(listed, stream, [])
    draws = tuple(_decode_nodes(own, stream, nodes) for own in further)
    if preprocessing is not None:
        try:
            preprocessing = preprocessing_from(preprocessing)
        except TypeError as error:
            raise GraphError("its preprocessing is of no known kind") from error
    if data is not None:
        reading = {key: kind for key, kind in _READING.items() if key in data}
        source = _fields(data, "data", source=str | list, sha256=str, **reading)[0]
        require({*map(type, source)} == {str}, "its data's source must be one name, or several")
        task = TASKS.get(data["task"]) if "task" in data else task_for(None)
        fits = task is not None and (task.has_classes or len(classes or ()) == 1)
        require(fits, "its task does not fit its outputs")
    is_anomaly = alarm is not None and not alarm.turns_away
    require(
        is_anomaly == task_for((data or {}).get("task")).learns_normal,
        "its task and threshold differ",
    )
    classes = None if classes is None else tuple(classes)
    return Graph(
        tuple(shapes[0]),
        nodes,
        tuple(shapes[1]),
        classes,
        preprocessing,
        data,
        draws,
        events,
        alarm,
        None if exponents is None else tuple(exponents),
    )


def _decode_nodes(listed: list[Any], stream: Stream, first: list[Node]) -> list[Node]:
    nodes = []
    for index, item in enumerate(listed):
        op, name, inputs, settings, described = _fields(
            item, f"node {index}", op=str, name=str, inputs=list, settings=dict, tensors=dict
        )
        inputs = [index + 1 - back for back in wholes(inputs, f"the inputs of node {index}")]
        shared = first[index].tensors if index < len(first) else {}
        tensors = {
            role: _tensor(stream, f"{index}.{role}", own, shared.get(role))
            for role, own in described.items()
        }
        widths = {role: own["width"] for role, own in described.items() if "width" in own}
        nodes.append(Node(op, tuple(inputs), settings, tensors, name, widths))
    return nodes


def _tensor(stream: Stream, key: str, described: Any, shared: np.ndarray | None) -> np.ndarray:
    """Read a tensor from the stream. One with no form is `shared` with the first draw."""
    what, optional = f"the tensor {key!r:.40}", {"form": str, "exponent": int, "width": int}
    more = {k: v for k, v in optional.items() if isinstance(described, dict) and k in described}
    kind, shape, *_ = _fields(described, what, type=str, shape=list, **more)
    require(len(wholes(shape, f"the shape of {what}")) <= 4, f"{what} has over 4 dimensions")
    if "form" in described:
        form = {key: value for key, value in described.items() if key not in ("type", "shape")}
        return stream.take(key, kind, shape, **form)
    require("width" not in described, f"{what} has a width and no form")
    if shared is None or (TYPE_NAMES[shared.dtype], list(shared.shape)) != (kind, shape):
        raise GraphError(f"{what} is missing")
    return shared
