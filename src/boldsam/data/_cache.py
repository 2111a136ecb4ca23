"""Decoded data on disk, until its files change."""

import hashlib
import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from boldsam._files import cache_folder, write_atomically
from boldsam.data._examples import Data, Examples, arrays_of, digest_of
from boldsam.errors import BoldsamError

_VERSION = "1"


def decoded(source: Path, files: list[Path], decode: Callable[[list[Path]], Data]) -> Data:
    stamps = [
        (str(path), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in files
    ]
    key = {"version": _VERSION, "files": _hash(stamps)}
    path = cache_folder() / "decoded" / f"{_hash(str(source))[:32]}.safetensors"
    with suppress(OSError, SafetensorError, KeyError, ValueError), safe_open(path, "np") as file:
        stored = file.metadata() or {}
        if key.items() <= stored.items():
            train, test = (
                Examples(file.get_tensor(f"{part}.inputs"), file.get_tensor(f"{part}.labels"))
                for part in ("train", "test")
            )
            data = Data(train, test, json.loads(stored["classes"]))
            if digest_of(data) == stored["sha256"]:
                return data
    data = decode(files)
    metadata = key | {"classes": json.dumps(data.classes), "sha256": digest_of(data)}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, save(arrays_of(data), metadata))
    except (OSError, BoldsamError) as error:
        warnings.warn(f"the decoded data was not cached: {error}", stacklevel=2)
    return data


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
