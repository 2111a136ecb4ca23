"""Examples that stay on disk: writing them one by one, and picking some without reading them."""

import io
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from boldsam._core.files import cache_folder, write_atomically
from boldsam.errors import InputError

_CHUNK_VALUES = 1 << 21


def chunks(inputs: Any) -> Iterator[np.ndarray]:
    """Yield an array of examples a few MB at a time, since the whole may not fit in memory."""
    size = max(1, _CHUNK_VALUES // max(1, math.prod(inputs.shape[1:])))
    return (np.asarray(inputs[at : at + size]) for at in range(0, len(inputs), size))


def scratch_folder() -> str | None:
    """Return the folder for large temporary files, or None for the system's own.

    It is the cache if that is writable, since the system's folder is often in memory.
    """
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError:
        return None
    return str(cache_folder())


def remove_cached(pattern: str) -> None:
    """Delete the cached files that match a pattern, such as those in formats no longer read."""
    for path in cache_folder().glob(pattern):
        with suppress(OSError):
            path.unlink()


def write_npy(path: Path, dtype: Any, shape: tuple[int, ...], parts: Iterable[np.ndarray]) -> None:
    """Write a .npy file from consecutive parts of an array that may not fit in memory."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(start := io.BytesIO(), header)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, chain([start.getvalue()], (part.tobytes() for part in parts)))


class Spool:
    """Collects examples of one shape in a temporary file, and then maps them as one array."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape, self._count = np.dtype(dtype), shape, 0
        self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._count

    def extend(self, rows: Any) -> Self:
        try:
            for chunk in chunks(rows):
                chunk = np.broadcast_to(chunk, (len(chunk), *self.shape))
                self._file.write(np.ascontiguousarray(chunk, self.dtype).data)
        except OSError as error:
            raise InputError(
                f"cannot write the decoded data to {cache_folder()}: {error.strerror}. Free some "
                "space, or set BOLDSAM_CACHE"
            ) from error
        self._count += len(rows)
        return self

    def finish(self) -> np.ndarray:
        self._file.flush()
        shape = (self._count, *self.shape)
        if 0 in shape:  # An empty file cannot be mapped.
            return np.empty(shape, self.dtype)
        return np.asarray(np.memmap(self._file, self.dtype, "r", 0, shape))


def spooled(rows: Any, dtype: Any = None) -> np.ndarray:
    """Copy an array of examples to a temporary file, and return that memory-mapped."""
    return Spool(dtype or rows.dtype, rows.shape[1:]).extend(rows).finish()


class Rows:
    """Stands for `source[indices]`, and reads it only when it is indexed or made an array."""

    def __init__(self, source: Any, indices: np.ndarray) -> None:
        if isinstance(source, Rows):
            source, indices = source._source, source._indices[indices]
        self._source: np.ndarray = source
        self._indices: np.ndarray = indices
        self.shape, self.dtype = (len(indices), *source.shape[1:]), source.dtype
        self.ndim = source.ndim

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, key: Any) -> Any:
        picked = self._indices[key]
        return Rows(self._source, picked) if isinstance(key, slice) else self._source[picked]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._source[self._indices], dtype)


class _Joined:
    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts, self._starts = parts, np.cumsum([0, *map(len, parts)])
        self.shape, self.dtype = (self._starts[-1], *parts[0].shape[1:]), parts[0].dtype
        self.ndim = parts[0].ndim

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        found = np.empty((len(indices), *self.shape[1:]), self.dtype)
        for part, start in zip(self._parts, self._starts, strict=False):
            is_own = (start <= indices) & (indices < start + len(part))
            found[is_own] = part[indices[is_own] - start]
        return found


def joined_rows(*parts: Any) -> Rows:
    """Return several arrays of examples as one, without reading or copying them."""
    return Rows(_Joined(parts), np.arange(sum(map(len, parts))))
