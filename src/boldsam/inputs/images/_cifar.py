"""Reading the "python version" of CIFAR-10 and CIFAR-100, as an archive or unpacked."""

import io
import pickle
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

from boldsam._core.progress import counted
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.inputs.images.stacking import found_arrays
from boldsam.sources.pool import Found, Pool
from boldsam.sources.reading import Reading

# By the prefix of their labels' keys: the file of class names, the training files, the test file.
_LAYOUTS = {
    "": ("batches.meta", *(f"data_batch_{n}" for n in range(1, 6)), "test_batch"),
    "fine_": ("meta", "train", "test"),
}
_MEMBERS = {name for layout in _LAYOUTS.values() for name in layout}


class _ArraysOnly(pickle.Unpickler):
    """Unpickles NumPy arrays and refuses all else, since a pickle can name any function."""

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


def read_cifar_folder(path: Path, reading: Reading) -> Found | None:
    if not (files := sorted(file for name in _MEMBERS if (file := path / name).is_file())):
        return None
    return found_arrays(
        path, files, reading, lambda: _decode({f.name: f.read_bytes() for f in files}, path)
    )


def read_cifar_archive(path: Path, reading: Reading) -> Found | None:
    if {".tar", ".tgz"}.isdisjoint(path.suffixes) or path.is_dir():
        return None
    return found_arrays(path, [path], reading, lambda: _decode(_unpacked(path), path))


def _unpacked(path: Path) -> dict[str, bytes]:
    contents = {}
    try:
        with tarfile.open(path) as archive:
            for member in counted(archive, "Unpacking", "files"):
                name = PurePosixPath(member.name).name
                if name in _MEMBERS and member.isfile() and (file := archive.extractfile(member)):
                    contents[name] = file.read()
            if archive.fileobj:
                archive.fileobj.read(1 << 20)  # gzip checks its sum only on reaching the end.
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(
            f"{path} is cut short, damaged or no tar archive: get CIFAR's python version again"
        ) from error
    return contents


def _decode(contents: dict[str, bytes], source: Path) -> Pool:
    prefix, layout = max(_LAYOUTS.items(), key=lambda item: len(contents.keys() & item[1]))
    if missing := [name for name in layout if name not in contents]:
        raise InputError(f"{source} lacks {', '.join(missing)}: it must be CIFAR's python version")

    def read(name: str) -> Any:
        try:
            loaded = _ArraysOnly(io.BytesIO(contents[name]), encoding="latin1").load()
            fields = {_text(key): value for key, value in loaded.items()}
            if name == layout[0]:
                return list(map(_text, fields[f"{prefix}label_names"]))
            images = fields["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            return Examples(images, fields[f"{prefix}labels"])
        except Exception as error:  # A damaged pickle can raise anything.
            raise InputError(f"cannot read {name} in {source} ({error}): get it again") from error

    classes, *parts = map(read, layout)
    return Pool.of(parts, classes)


def _text(value: str | bytes) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else value
