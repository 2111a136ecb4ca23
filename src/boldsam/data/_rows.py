"""Examples that stay on disk: writing them one by one, and picking some without reading them."""

import tempfile
from typing import IO, Any

import numpy as np

from boldsam._core.files import cache_folder
from boldsam.errors import InputError


def scratch_folder() -> str | None:
    """The cache, since the system's temporary folder is often memory. None if that is read-only."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError:
        return None
    return str(cache_folder())


def mapped(file: IO[bytes], dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Read-only, and valid after the file is closed or replaced."""
    return np.asarray(np.memmap(file, dtype, "r", 0, shape)) if shape[0] else np.empty(shape, dtype)


class Spool:
    """Collects equal arrays in a nameless file."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape, self._count = np.dtype(dtype), shape, 0
        self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def extend(self, rows: np.ndarray) -> None:
        rows = np.broadcast_to(rows, (len(rows), *self.shape))
        try:
            self._file.write(np.ascontiguousarray(rows, self.dtype).data)
        except OSError as error:
            raise InputError(
                f"cannot write the decoded data to {cache_folder()}: {error.strerror}. Free some "
                "space, or set BOLDSAM_CACHE"
            ) from error
        self._count += len(rows)

    def finish(self) -> np.ndarray:
        self._file.flush()
        return mapped(self._file, self.dtype, (self._count, *self.shape))


class Rows:
    """`source[indices]`, read only when it is made an array. A slice of it stays unread too."""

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
