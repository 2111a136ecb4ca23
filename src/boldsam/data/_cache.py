"""Decoded data on disk, memory-mapped, until its files change.

A cache file holds the inputs, then JSON with all the rest, then the JSON's length and a CRC-32.
"""

import hashlib
import json
import os
import struct
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from boldsam._core.files import cache_folder, write_atomically
from boldsam.data._examples import Examples, unread
from boldsam.data._pool import Pool, Reading
from boldsam.data._rows import mapped
from boldsam.errors import BoldsamError
from boldsam.inputs.standardization import chunks

_VERSION = 2
_END = struct.Struct("<QI")


def decoded(source: Path, files: list[Path], reading: Reading, decode: Callable[[], Pool]) -> Pool:
    stamp = _hash(
        (str(path), (s := path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for path in files
    )
    path = cache_folder() / "decoded" / f"{_hash([_VERSION, str(source), reading])[:32]}.rows"
    with suppress(OSError, KeyError, ValueError, TypeError, struct.error):
        return _opened(path, stamp)
    pool = decode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _content(pool, stamp))
        return _opened(path, stamp)
    except (OSError, ValueError, BoldsamError) as error:
        warnings.warn(f"the decoded data was not cached: {error}", stacklevel=2)
    return pool


def _content(pool: Pool, stamp: str) -> Iterator[bytes]:
    examples, checksum = unread(pool.examples, pool.order()), 0
    for chunk in chunks(examples.inputs):
        yield (content := chunk.tobytes())
        checksum = zlib.crc32(content, checksum)
    rest = {
        "stamp": stamp,
        "dtype": examples.inputs.dtype.str,
        "shape": examples.inputs.shape,
        "labels": examples.labels.tolist(),
        "groups": None if examples.groups is None else examples.groups.tolist(),
        "test": int(pool.is_test.sum()),
        "classes": pool.classes,
        "is_split_here": pool.is_split_here,
        "columns": pool.columns,
    }
    yield (text := json.dumps(rest).encode())
    yield _END.pack(len(text), zlib.crc32(text, checksum))


def _opened(path: Path, stamp: str) -> Pool:
    with path.open("rb") as file:
        end = file.seek(-_END.size, os.SEEK_END)
        length, checksum = _END.unpack(file.read())
        file.seek(max(0, end - length))
        rest = json.loads(text := file.read(min(length, end)))
        if rest["stamp"] != stamp:
            raise ValueError("its files have changed")
        inputs = mapped(file, rest["dtype"], tuple(rest["shape"]))
    if zlib.crc32(text, zlib.crc32(inputs.data)) != checksum:
        raise ValueError("it is damaged")
    is_test = np.arange(len(inputs)) >= len(inputs) - rest["test"]
    examples = Examples(inputs, rest["labels"], rest["groups"])
    return Pool(examples, rest["classes"], is_test, rest["is_split_here"], rest["columns"])


def _hash(values: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value).encode())
    return digest.hexdigest()
