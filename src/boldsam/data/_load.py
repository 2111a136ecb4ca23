"""From a name or a path to the reader that fits."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from boldsam._core.checks import check_name
from boldsam._core.spelling import DATASETS, dataset_name
from boldsam.data._cache import decoded
from boldsam.data._cifar import cifar_files, read_cifar_archive, read_cifar_folder
from boldsam.data._digits import read_digits
from boldsam.data._download import REMOTES, SYSTEM_COPIES, fetch
from boldsam.data._examples import Data, digest_of
from boldsam.data._folders import class_folders, read_folders
from boldsam.data._idx import idx_files, is_idx, read_idx
from boldsam.data._npz import read_npz
from boldsam.data._parquet import is_parquet, parquet_files, read_parquet
from boldsam.data._pictures import resized
from boldsam.data._pool import Pool, Reading, reading_of
from boldsam.data._source_parts import part_in, warn_unread
from boldsam.data._tables import read_tables, table_files
from boldsam.errors import InputError
from boldsam.inputs.images import entries_of
from boldsam.inputs.tables import is_table

_LAYOUTS = "images in a folder for each class, or CSV, NPZ, Parquet, IDX or CIFAR files"
# Where the official archives, and torchvision, put the files below the folder that users name.
_NESTED = (
    *("cifar-10-batches-py", "cifar-10-python.tar.gz", "cifar-100-python"),
    *("cifar-100-python.tar.gz", "raw", "MNIST/raw", "FashionMNIST/raw"),
)


def load(
    source: str | os.PathLike[str] = "digits",
    *,
    image_size: int | str | None = None,
    label: str | None = None,
    group: str | None = None,
    ignore: str | Iterable[str] = (),
) -> Data:
    """Read one of `DATASETS`, downloading it once, or the data at a path.

    Files are decoded once into a cache, from which the inputs are memory-mapped, read-only. A
    source with no test part gives a fixed fifth of each class as one.

    Args:
        source: A name wins over a folder of that name: write `./mnist`.
        image_size: Scale and crop images to this side, or to `"WIDTHxHEIGHT"`.
        label: The column of classes, in CSV or Parquet.
        group: A CSV column. Rows that share its value stay on one side of every split.
        ignore: CSV columns that are not inputs.
    """
    return read_pool(source, reading_of(image_size, label, group, ignore)).data()


def read_pool(source: str | os.PathLike[str], reading: Reading) -> Pool:
    name = dataset_name(source)
    if name == "digits":
        _refuse_columns(name, reading)
        return resized(Pool.of(read_digits()), reading)
    if name is not None:
        _refuse_columns(name, reading)
        remote = REMOTES[name]
        pool = _read(_system_copy(name) or fetch(name) / next(iter(remote.md5)), reading)
        return replace(pool, classes=remote.classes or pool.classes)
    path = Path(source).expanduser()
    if source == "" or not path.exists():
        if len(path.parts) < 2 and not path.suffix:
            check_name("data set or path", str(source), DATASETS)
        raise InputError(f"no data at {path}: check the path")
    try:
        return _read(path.absolute(), reading)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _system_copy(name: str) -> Path | None:
    with suppress(KeyError, OSError, InputError):
        folder, digest = SYSTEM_COPIES[name]
        if digest_of(_read(folder, Reading()).data()) == digest:
            return folder
    return None


def _refuse_columns(source: object, reading: Reading, allowed: str = "") -> None:
    for key in ("label", "group", "ignore"):
        if getattr(reading, key) and key != allowed and not reading.is_scoring:
            raise InputError(f"{key} names a table's column, and {source} is no CSV: leave it out")


def _arrays(path: Path, files: list[Path], reading: Reading, read: Callable[[], Pool]) -> Pool:
    _refuse_columns(path, reading)
    return decoded(path, files, Reading(reading.image_size), lambda: resized(read(), reading))


def _tables(path: Path, files: list[Path], reading: Reading) -> Pool:
    return decoded(path, files, reading, lambda: resized(read_tables(files, reading), reading))


def _parquet(path: Path, files: dict[Path, bool], reading: Reading) -> Pool:
    _refuse_columns(path, reading, "label")
    return decoded(path, list(files), reading, lambda: read_parquet(files, reading))


def _read(path: Path, reading: Reading) -> Pool:
    if is_idx(path):
        path = path.parent
    return (_read_folder if path.is_dir() else _read_file)(path, reading)


def _read_file(path: Path, reading: Reading) -> Pool:
    if is_table(path):
        return _tables(path, [path], reading)
    if is_parquet(path):
        return _parquet(path, {path: False}, reading)
    if path.suffix.lower() == ".npz":
        return _arrays(path, [path], reading, lambda: read_npz(path))
    if {".tar", ".tgz"}.intersection(path.suffixes):
        return _arrays(path, [path], reading, lambda: Pool.of(read_cifar_archive([path])))
    raise InputError(f"cannot read data from the file {path}: give {_LAYOUTS}")


def _read_folder(path: Path, reading: Reading) -> Pool:
    if any(map(is_idx, path.iterdir())):
        files = idx_files(path)
        return _arrays(path, files, reading, lambda: Pool.of(read_idx(files)))
    if files := cifar_files(path):
        return _arrays(path, files, reading, lambda: Pool.of(read_cifar_folder(files)))
    # Pictures may lie beside tables, and notes in tables beside pictures.
    parts = parquet_files(path)
    if any(part_in(str(file.relative_to(path))) for file in parts):
        return _parquet(path, parts, reading)
    if (reading.label or reading.columns) and not parts and (files := table_files(path)):
        return _tables(path, files, reading)
    if folders := class_folders(path, reading.is_scoring):
        _refuse_columns(path, reading)
        tables = [file for file in entries_of(path) if is_table(file) and part_in(file.name)]
        warn_unread(tables, "the image folders are read instead, unless you pass --label")
        files = [image for folder in folders for image in folder.images]
        return decoded(path, files, reading, lambda: read_folders(path, folders, reading))
    if parts:
        return _parquet(path, parts, reading)
    if files := table_files(path):
        return _tables(path, files, reading)
    nested = [name for name in _NESTED if (path / name).exists()]
    if len({name.split("-py")[0].removesuffix("-batches") for name in nested}) > 1:
        raise InputError(f"{path} holds several data sets: name one of {', '.join(nested)}")
    if nested:
        return _read(path / nested[0], reading)
    raise InputError(f"found no data in {path}: it needs {_LAYOUTS}")
