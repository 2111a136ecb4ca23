"""The "python version" of CIFAR-10 and CIFAR-100, as an archive or unpacked."""

import io
import pickle
import tarfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from boldsam.data._examples import Data, Examples
from boldsam.errors import InputError


class _Layout(NamedTuple):
    meta: str
    train: tuple[str, ...]
    test: str
    prefix: str

    @property
    def members(self) -> tuple[str, ...]:
        return self.meta, *self.train, self.test


_LAYOUTS = (
    _Layout("batches.meta", tuple(f"data_batch_{n}" for n in range(1, 6)), "test_batch", ""),
    _Layout("meta", ("train",), "test", "fine_"),
)
_MEMBERS = {name for layout in _LAYOUTS for name in layout.members}


class _ArraysOnly(pickle.Unpickler):
    """A pickle can name any function. These are the ones that rebuild a NumPy array."""

    _ADMITTED = frozenset(
        {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }
    )

    def find_class(self, module: str, name: str) -> Any:
        current = module.replace("numpy.core.", "numpy._core.")
        if (current, name) not in self._ADMITTED:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}, and only arrays are allowed"
            )
        return super().find_class(current, name)


def cifar_files(folder: Path) -> list[Path]:
    return sorted(path for name in _MEMBERS if (path := folder / name).is_file())


def read_cifar_folder(files: list[Path]) -> Data:
    return _decode({path.name: path.read_bytes() for path in files}, files[0].parent)


def read_cifar_archive(files: list[Path]) -> Data:
    (path,) = files
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in _MEMBERS and member.isfile() and (file := archive.extractfile(member)):
                    contents[name] = file.read()
            if archive.fileobj:
                archive.fileobj.read(1 << 20)  # gzip checks its sum only on reaching the end.
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(
            f"{path} is cut short, damaged or no tar archive: get CIFAR's python version again"
        ) from error
    return _decode(contents, path)


def _decode(contents: dict[str, bytes], source: Path) -> Data:
    layout = max(_LAYOUTS, key=lambda layout: len(contents.keys() & layout.members))
    if missing := [name for name in layout.members if name not in contents]:
        raise InputError(f"{source} lacks {', '.join(missing)}: it must be CIFAR's python version")

    def read(name: str) -> Any:
        try:
            loaded = _ArraysOnly(io.BytesIO(contents[name]), encoding="latin1").load()
            fields = {_text(key): value for key, value in loaded.items()}
            if name == layout.meta:
                return list(map(_text, fields[f"{layout.prefix}label_names"]))
            images = fields["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            return Examples(images, fields[f"{layout.prefix}labels"])
        except Exception as error:  # A damaged pickle can raise anything.
            raise InputError(f"cannot read {name} in {source} ({error}): get it again") from error

    return Data(_joined(map(read, layout.train)), read(layout.test), read(layout.meta))


def _text(value: str | bytes) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else value


def _joined(batches: Iterable[Examples]) -> Examples:
    inputs, labels = zip(*((batch.inputs, batch.labels) for batch in batches), strict=True)
    return Examples(np.concatenate(inputs), np.concatenate(labels))
