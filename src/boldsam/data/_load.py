"""From a name or a path to the reader that fits."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from boldsam.data._cache import decoded
from boldsam.data._cifar import cifar_files, read_cifar_archive, read_cifar_folder
from boldsam.data._digits import read_digits
from boldsam.data._download import REMOTES, SYSTEM_COPIES, fetch
from boldsam.data._examples import Data, digest_of
from boldsam.data._folders import folder_files, read_folders
from boldsam.data._idx import idx_files, is_idx, read_idx
from boldsam.errors import InputError, _check_name

DATASETS = ("digits", *REMOTES)

_LAYOUTS = "IDX files, a CIFAR archive, or images in train/CLASS and test/CLASS"
# Where the official archives, and torchvision, put the files below the folder that users name.
_NESTED = (
    *("cifar-10-batches-py", "cifar-10-python.tar.gz", "cifar-100-python"),
    *("cifar-100-python.tar.gz", "raw", "MNIST/raw", "FashionMNIST/raw"),
)


def dataset_name(source: str | os.PathLike[str]) -> str | None:
    """The entry of DATASETS that a string spells, in any case and with any hyphens."""
    if not isinstance(source, str):
        return None
    spelt = re.sub("[-_ ]", "", source.lower())
    return next((name for name in DATASETS if name.replace("-", "") == spelt), None)


def load(source: str | os.PathLike[str] = "digits") -> Data:
    """Read one of `DATASETS`, downloading it once, or the data at a path.

    A path leads to four IDX files, to a CIFAR archive or its unpacked folder, or to `train/CLASS/`
    and `test/CLASS/` image folders. A name wins over a folder of that name: write `./mnist`.
    """
    name = dataset_name(source)
    if name == "digits":
        return read_digits()
    if name is not None:
        remote = REMOTES[name]
        data = _system_copy(name) or _read(fetch(name) / next(iter(remote.md5)))
        return replace(data, classes=remote.classes or data.classes)
    path = Path(source).expanduser()
    if source == "" or not path.exists():
        if len(path.parts) < 2 and not path.suffix:
            _check_name("data set or path", str(source), DATASETS)
        raise InputError(f"no data at {path}: check the path")
    try:
        return _read(path.absolute())
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error


def _system_copy(name: str) -> Data | None:
    with suppress(KeyError, OSError, InputError):
        folder, digest = SYSTEM_COPIES[name]
        if digest_of(data := _read(folder)) == digest:
            return data
    return None


def _read(path: Path) -> Data:
    if is_idx(path):
        path = path.parent
    if path.is_file() and {".tar", ".gz", ".tgz"}.intersection(path.suffixes):
        return decoded(path, [path], read_cifar_archive)
    if path.is_file():
        raise InputError(f"cannot read data from the file {path}: give a folder with {_LAYOUTS}")
    if any(map(is_idx, path.iterdir())):
        return decoded(path, idx_files(path), read_idx)
    if (path / "train").is_dir() or (path / "test").is_dir():
        return decoded(path, folder_files(path), partial(read_folders, path))
    if files := cifar_files(path):
        return decoded(path, files, read_cifar_folder)
    nested = [name for name in _NESTED if (path / name).exists()]
    if len({name.split("-py")[0].removesuffix("-batches") for name in nested}) > 1:
        raise InputError(f"{path} holds several data sets: name one of {', '.join(nested)}")
    if nested:
        return _read(path / nested[0])
    raise InputError(f"found no data in {path}: it needs {_LAYOUTS}")
