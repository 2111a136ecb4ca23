"""Nested state as one safetensors file: tensors, and JSON that says how they nest."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from boldsam._core.files import write_atomically
from boldsam._core.user_code import reported_as
from boldsam.errors import InputError
from boldsam.migrations.formats import checked_version, upgraded, version_of


class Bits(NamedTuple):
    """A ±1 tensor to store at one bit a value: row-major, low bit first, and set for +1."""

    values: Tensor


def _flattened(state: dict[str, Any]) -> tuple[str, dict[str, Tensor]]:
    tensors: dict[str, Tensor] = {}
    return json.dumps(_encode(state, "", tensors), separators=(",", ":")), tensors


def digest_of_state(state: dict[str, Any]) -> str:
    return _digest(*_flattened(state))


def write_state(path: Path, state: dict[str, Any]) -> None:
    """Store nested tensors and plain data in one safetensors file, with a checksum."""
    layout, tensors = _flattened(state)
    header = {"format": str(version_of("checkpoint")), "layout": layout}
    write_atomically(path, save(tensors, header | {"sha256": _digest(layout, tensors)}))


def read_state(path: Path) -> dict[str, Any]:
    """Read the state that `write_state` stored. `Bits` come back as `Bits`, in float32."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            version = checked_version("checkpoint", header.get("format"), path)
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing, cut short or damaged ({error})") from error
    if header.get("sha256") != _digest(header.get("layout", ""), tensors):
        raise InputError(f"{path} is damaged: its checksum does not match")
    with reported_as(f"{path} is damaged"):
        state = dict(_decode(json.loads(header["layout"]), tensors))
    return upgraded("checkpoint", version, state, path)


def _digest(layout: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(layout.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _encode(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    def keep(tensor: Tensor) -> str:
        unique = name if name not in tensors else f"{name}#{len(tensors)}"
        tensors[unique] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        return unique

    def inner(key: Any, item: Any) -> Any:
        return _encode(item, f"{name}/{key}" if name else str(key), tensors)

    if isinstance(value, Bits):
        packed = np.packbits((value.values > 0).cpu().numpy().ravel(), bitorder="little")
        return {"bits": keep(torch.from_numpy(packed)), "shape": list(value.values.shape)}
    if isinstance(value, Tensor):
        return {"tensor": keep(value)}
    if isinstance(value, dict):
        return {"dict": [[key, inner(key, item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [inner(index, item) for index, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise InputError(f"cannot store {name}: {type(value).__name__} is no tensor or plain data")


def _decode(value: Any, tensors: dict[str, Tensor]) -> Any:
    match value:
        case {"bits": name, "shape": shape}:
            packed = tensors.pop(name)  # Named many times, a small tensor could fill the memory.
            if packed.numel() != -(-math.prod(map(int, shape)) // 8):
                raise ValueError(f"{name} has too many or too few bits")
            bits = np.unpackbits(packed.numpy(), count=math.prod(shape), bitorder="little")
            return Bits(torch.from_numpy(bits).view(shape).float().mul_(2).sub_(1))
        case {"tensor": name}:
            return tensors[name]
        case {"dict": pairs}:
            return {key: _decode(item, tensors) for key, item in pairs}
        case {"tuple": items}:
            return tuple(_decode(items, tensors))
        case list():
            return [_decode(item, tensors) for item in value]
    return value
