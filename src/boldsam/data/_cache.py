"""Decoded data on disk, memory-mapped, until its files change.

The inputs are a `.npy` file, and all the rest is JSON beside it. One checksum covers both, so a
pair that a crash or a second writer has mixed is decoded again, like a damaged one.
"""

import hashlib
import json
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.files import cache_folder, write_atomically
from boldsam.data._examples import Examples
from boldsam.data._pictures import resized
from boldsam.data._pool import Pool, Reading
from boldsam.data._rows import remove_cached, write_npy
from boldsam.errors import BoldsamError
from boldsam.inputs.standardization import chunks

_VERSION = 4  # Raise this when a reader changes, so that nothing stale is read.


def decoded(source: Path, files: list[Path], reading: Reading, decode: Callable[[], Pool]) -> Pool:
    stamp = _hash([(str(f), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files])
    path = cache_folder() / "decoded" / f"{_hash([_VERSION, str(source), reading])}.npy"
    with suppress(Exception):  # NumPy can raise anything at a damaged header.
        return _opened(path, stamp)
    remove_cached("decoded/*.rows")
    pool = resized(decode(), reading)
    try:
        _store(path, pool, stamp)
        return _opened(path, stamp)
    except (OSError, ValueError, BoldsamError) as error:
        warnings.warn(f"the decoded data was not cached: {error}", stacklevel=2)
    return pool


def decoded_arrays(
    source: Path, files: list[Path], reading: Reading, decode: Callable[[], Pool]
) -> Pool:
    """For formats whose only option is the image size."""
    reading.refuse_columns(source)
    return decoded(source, files, Reading(reading.image_size), decode)


def _store(path: Path, pool: Pool, stamp: str) -> None:
    inputs, groups = pool.examples.inputs, pool.examples.groups
    rest = {
        "labels": pool.examples.labels.tolist(),
        "groups": None if groups is None else groups.tolist(),
        "train_size": pool.train_size,
        "classes": pool.classes,
        "is_split_here": pool.is_split_here,
        "columns": pool.columns,
    }
    write_npy(path, inputs.dtype, inputs.shape, chunks(inputs))
    content = {"stamp": stamp, "checksum": _checksum(inputs, rest), **rest}
    write_atomically(path.with_suffix(".json"), json.dumps(content).encode())


def _opened(path: Path, stamp: str) -> Pool:
    rest, inputs = json.loads(path.with_suffix(".json").read_bytes()), np.load(path, "r")
    if rest.pop("stamp") != stamp or rest.pop("checksum") != _checksum(inputs, rest):
        raise ValueError("it is damaged, or its files have changed")
    return Pool(Examples(inputs, rest.pop("labels"), rest.pop("groups")), **rest)


def _checksum(inputs: Any, rest: dict[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps([inputs.dtype.str, inputs.shape, rest]).encode())
    for chunk in chunks(inputs):
        checksum = zlib.crc32(chunk.data, checksum)
    return checksum


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
