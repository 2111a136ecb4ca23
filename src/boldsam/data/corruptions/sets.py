"""Corrupted test sets, mapped from disk: generated into the cache, or read from the release."""

import hashlib
import tarfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
from filelock import FileLock

from boldsam._core.files import cache_folder
from boldsam.data.corruptions.table import CORRUPTIONS, SEVERITIES, corrupted_chunks
from boldsam.data.download import RELEASES, fetch
from boldsam.errors import BoldsamError, InputError
from boldsam.examples.rows import remove_cached, write_npy

# Raise this when a corruption changes, so that no stale set is read.
_VERSION = 2


def generated(images: np.ndarray, name: str, seed: int = 0) -> np.ndarray:
    """Return the images under one corruption at every severity, as [severity, *images.shape]."""
    shape = (len(SEVERITIES), *images.shape)
    digest = hashlib.sha256(repr((_VERSION, shape, seed)).encode())
    digest.update(np.ascontiguousarray(images).data)
    path = cache_folder() / "corrupted" / f"{name}-{digest.hexdigest()[:32]}.npy"

    def parts() -> Iterator[np.ndarray]:
        return (c for level in SEVERITIES for c in corrupted_chunks(images, name, level, seed))

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            with suppress(Exception):  # NumPy can raise anything at a damaged header.
                return np.load(path, "r").reshape(shape)
            remove_cached("corrupted/*.bytes")
            write_npy(path, np.uint8, shape, parts())
        return np.load(path, "r")
    except (OSError, BoldsamError) as error:
        warnings.warn(f"the corrupted images were not cached: {error}", stacklevel=2)
    return np.concatenate(list(parts())).reshape(shape)


class Release:
    """The published CIFAR-10-C or CIFAR-100-C, given by name, as its tar file or as its folder."""

    def __init__(self, source: str | Path) -> None:
        if isinstance(source, str) and (name := source.lower()) in RELEASES:
            source = fetch(name)
        self.path = Path(source).expanduser()
        self._places = self._find_arrays()
        if missing := [name for name in (*CORRUPTIONS, "labels") if name not in self._places]:
            raise InputError(
                f"{self.path} lacks {missing[0]}.npy: give CIFAR-10-C or CIFAR-100-C, as its tar "
                "file or its folder"
            )
        labels = self._array("labels")
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels) or len(labels) % 5:
            raise InputError(f"{self.path}: labels.npy must hold a class for each of 5·n images")
        self.labels = labels.astype(np.int64).reshape(len(SEVERITIES), -1)
        for name in CORRUPTIONS:
            self.images(name)

    def images(self, name: str) -> np.ndarray:
        """Return one corruption's images, as [severity, n, height, width, channels]."""
        images = self._array(name)
        if images.dtype != np.uint8 or images.ndim != 4 or len(images) != self.labels.size:
            raise InputError(
                f"{self.path}: {name}.npy must hold {self.labels.size:,} uint8 images, as many as "
                f"there are labels, not {images.dtype} of shape {list(images.shape)}"
            )
        return images.reshape(*self.labels.shape, *images.shape[1:])

    def _find_arrays(self) -> dict[str, tuple[Path, int]]:
        if self.path.is_dir():
            inner = [file.parent for file in self.path.glob("*/labels.npy")]
            is_nested = len(inner) == 1 and not (self.path / "labels.npy").exists()
            return {f.stem: (f, 0) for f in (inner[0] if is_nested else self.path).glob("*.npy")}
        if not self.path.exists():
            raise InputError(
                f"no corrupted images at {self.path}: give a path, or one of generated, "
                + ", ".join(RELEASES)
            )
        with suppress(tarfile.TarError), tarfile.open(self.path, "r:") as archive:
            return {PurePosixPath(m.name).stem: (self.path, m.offset_data) for m in archive}
        raise InputError(
            f"{self.path} is no whole, uncompressed tar file: unpack it, or fetch it anew"
        )

    def _array(self, name: str) -> np.ndarray:
        path, start = self._places[name]
        try:
            with path.open("rb") as file:
                file.seek(start)
                np.lib.format.read_magic(file)
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
                if dtype.hasobject:
                    raise ValueError("it holds pickled objects")
                order = "F" if is_fortran else "C"
                return np.asarray(np.memmap(path, dtype, "r", file.tell(), shape, order))  # type: ignore[call-overload]
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {name}.npy in {self.path}: {error}") from error
