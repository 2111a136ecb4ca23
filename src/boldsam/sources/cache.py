"""Keeping decoded data on disk, memory-mapped, until its files change.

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
from boldsam.errors import BoldsamError
from boldsam.examples.labelled import Examples
from boldsam.examples.rows import chunks, remove_cached, write_npy
from boldsam.sources.pool import Found, Pool
from boldsam.sources.reading import Reading

_VERSION = 29  # Raise this when a reader changes, so that nothing stale is read.


def decoded(found: Found) -> Pool:
    """Return a source's pool, from the cache if possible. Its warnings are repeated each time."""
    pool, said = _pool_and_warnings(*found)
    for text in said:
        warnings.warn(text, stacklevel=2)
    return pool


def _pool_and_warnings(
    source: Path, files: list[Path], reading: Reading, decode: Callable[[], Pool]
) -> tuple[Pool, list[str]]:
    stamp = _hash([(str(f), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files])
    # What was decoded for training serves the trained model too, if it has the same range.
    for key in (reading._replace(pixel_range="open"), reading):
        path = cache_folder() / "decoded" / f"{_hash([_VERSION, str(source), key])}.npy"
        with suppress(Exception):  # NumPy can raise anything at a damaged header.
            pool, said = _opened(path, stamp)
            if key == reading or pool.pixel_range in (None, list(reading.pixel_range or ())):
                return pool, said
    remove_cached("decoded/*.rows")
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", UserWarning)
        pool = decode()
    said = list(dict.fromkeys(str(warning.message) for warning in caught or ()))
    try:
        _store(path, pool, said, stamp)
        return _opened(path, stamp)
    except (OSError, ValueError, BoldsamError) as error:
        return pool, [*said, f"the decoded data was not cached: {error}"]


def _store(path: Path, pool: Pool, said: list[str], stamp: str) -> None:
    inputs, groups, names = pool.examples.inputs, pool.examples.groups, pool.examples.names
    rest = {key: value for key, value in vars(pool).items() if key != "examples"}
    rest |= {"labels": pool.examples.labels.tolist(), "warnings": said}
    rest["groups"] = None if groups is None else groups.tolist()
    rest["names"] = None if names is None else names.tolist()
    write_npy(path, inputs.dtype, inputs.shape, chunks(inputs))
    content = {"stamp": stamp, "checksum": _checksum(inputs, rest), **rest}
    write_atomically(path.with_suffix(".json"), json.dumps(content).encode())


def _opened(path: Path, stamp: str) -> tuple[Pool, list[str]]:
    rest, inputs = json.loads(path.with_suffix(".json").read_bytes()), np.load(path, "r")
    if rest.pop("stamp") != stamp or rest.pop("checksum") != _checksum(inputs, rest):
        raise ValueError("it is damaged, or its files have changed")
    said = rest.pop("warnings")
    examples = Examples(inputs, rest.pop("labels"), rest.pop("groups"), rest.pop("names"))
    return Pool(examples, **rest), said


def _checksum(inputs: Any, rest: dict[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps([inputs.dtype.str, inputs.shape, rest]).encode())
    for chunk in chunks(inputs):
        checksum = zlib.crc32(chunk.data, checksum)
    return checksum


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
