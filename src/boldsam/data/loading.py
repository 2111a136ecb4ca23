"""Reading a data set from its name, a path or a data frame, with the reader that fits."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.checks import check_name
from boldsam._core.spelling import DATASETS, dataset_name, listed_sources
from boldsam.data._folders import read_folders
from boldsam.data._join import joined
from boldsam.data.data_sets import Data, data_in
from boldsam.data.download import REMOTES, SYSTEM_COPIES, fetch
from boldsam.data.one_class import pool_with_faults_tested
from boldsam.data.options import reading_of, remembered
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, digest_of, named, numbered
from boldsam.inputs.kind import Rank
from boldsam.inputs.kinds import KINDS, adapted
from boldsam.recipe import Recipe
from boldsam.sources.cache import decoded
from boldsam.sources.frames import is_frame
from boldsam.sources.pool import Found, Pool
from boldsam.sources.reading import READING_KEYS, Reading

_LAYOUTS = "images, sounds or CSVs in a folder for each class, or CSV, NPZ, Parquet, IDX or CIFAR"
# Where the official archives, and torchvision, put the files below the folder that users name.
_NESTED = (
    *("cifar-10-batches-py", "cifar-10-python.tar.gz", "cifar-100-python"),
    *("cifar-100-python.tar.gz", "raw", "MNIST/raw", "FashionMNIST/raw"),
)


def load(
    source: Any = "digits",
    *,
    image_size: int | str | None = None,
    label: str | None = None,
    group: str | None = None,
    ignore: str | Iterable[str] = (),
    **reading: Any,
) -> Data:
    """Read one of `DATASETS`, downloading it once, the data at a path, or a data frame.

    Files are decoded once into a cache, from which the inputs are memory-mapped, read-only. A
    source with no test part gives a fixed fifth of each class as one.

    Args:
        source: A name wins over a folder of that name: write `./mnist`. Two data frames are the
            training and the test rows. A list of names and paths is joined into one data set.
        image_size: Scale and crop images to this side, or to `"WIDTHxHEIGHT"`.
        label: The column of classes, in a table or in Parquet.
        group: A table's column, or a regular expression on the names of images or sounds. Examples
            that share its value stay on one side of every split.
        ignore: A table's columns that are not inputs.
        reading: Any of the recipe's keys `task`, `time`, `window`, `hop`, `test_groups`,
            `categorical`, `no_header`, `normal` and `grey`.
    """
    for key in reading:
        check_name("option", key, READING_KEYS)
    options = Recipe(**reading).to_dict() | {"label": label, "group": group}
    checked = reading_of(image_size, ignore, **options)
    return remembered(lambda own: data_in(read_pool(source, own)), checked)


def frames_in(source: Any) -> list[Any]:
    """Return a source's one or two data frames, or an empty list if it is something else."""
    parts = list(source) if isinstance(source, tuple) and len(source) == 2 else [source]
    return parts if all(map(is_frame, parts)) else []


def read_pool(source: Any, reading: Reading) -> Pool:
    """Read a name, a path, a list of those, or data frames."""
    if reading.normal and not reading.learns_normal:
        raise InputError(
            "normal names the labels that an anomaly model learns: pass --task anomaly"
        )
    return pool_with_faults_tested(_pool_of(source, reading), reading)


def _pool_of(source: Any, reading: Reading) -> Pool:
    if isinstance(source, list):
        first, *more = sources = listed_sources(Recipe(data=source).data)
        return joined(sources, reading, _pool_of) if more else _pool_of(first, reading)
    if frames := frames_in(source):
        pools = (kind.read_frames(frames, reading) for kind in KINDS)
        return adapted(next(filter(None, pools)), reading)
    if name := dataset_name(source):
        reading.refuse_columns(name)
        if name == "digits":
            return adapted(_digits(), reading)
        pool = _read(_system_copy(name) or fetch(name), reading)
        return replace(pool, classes=REMOTES[name].classes or pool.classes)
    path = Path(source).expanduser()
    if source == "" or not path.exists():
        if len(path.parts) < 2 and not path.suffix:
            check_name("data set or path", str(source), DATASETS)
        raise InputError(f"no data at {path}: check the path")
    try:
        return _read(path.absolute(), reading)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error


@cache
def _digit_rows() -> np.ndarray:
    """Read scikit-learn's digits as rows of 64 pixels and a label, without its slow import."""
    if not ((spec := find_spec("sklearn")) and spec.origin):
        raise ModuleNotFoundError(name="sklearn")
    file = Path(spec.origin).parent / "datasets" / "data" / "digits.csv.gz"
    return np.loadtxt(file, np.int64, delimiter=",")


def _digits() -> Pool:
    """Return the 1,797 handwritten digits inside scikit-learn (Alpaydin and Kaynak, 1998)."""
    pixels, labels = _digit_rows()[:, :-1].reshape(-1, 8, 8, 1), _digit_rows()[:, -1]
    whole = Examples(np.rint(pixels * 255 / 16).astype(np.uint8), labels)
    # The set has no official test part, so every fifth image of each class is a test image.
    is_test = np.zeros(len(whole), bool)
    for label in range(10):
        is_test[np.flatnonzero(whole.labels == label)[4::5]] = True
    ordered = named(whole).take(is_test.argsort(kind="stable"))
    return Pool(ordered, numbered(10), int((~is_test).sum()))


def _system_copy(name: str) -> Path | None:
    """Return the folder in which the system has installed this data set, if it is intact."""
    with suppress(KeyError, OSError, InputError):
        folder, digest = SYSTEM_COPIES[name]
        if digest_of(data_in(_read(folder, Reading()))) == digest:
            return folder
    return None


def _decoded_at(path: Path, found: Found) -> Pool:
    """Decode a source, and name its examples from its folder on, so that the folder may move."""
    pool = adapted(found.decode(), found.reading)
    if pool.examples.names is None:
        return pool
    start = os.path.join(path if path.is_dir() else path.parent, "")
    names: Any = [name.removeprefix(start).replace(os.sep, "/") for name in pool.examples.names]
    return replace(pool, examples=replace(pool.examples, names=names))


def _read(path: Path, reading: Reading) -> Pool:
    readers = [(Rank.CLASS_FOLDERS, read_folders), *(r for kind in KINDS for r in kind.readers())]
    answers = (read(path, reading) for _, read in sorted(readers, key=lambda pair: pair[0]))
    if found := next(filter(None, answers), None):
        return decoded(found._replace(decode=lambda: _decoded_at(path, found)))
    if not path.is_dir():
        raise InputError(f"cannot read data from the file {path}: give {_LAYOUTS}")
    nested = [name for name in _NESTED if (path / name).exists()]
    if len({name.split("-py")[0].removesuffix("-batches") for name in nested}) > 1:
        raise InputError(f"{path} holds several data sets: name one of {', '.join(nested)}")
    if nested:
        return _read(path / nested[0], reading)
    raise InputError(f"found no data in {path}: it needs {_LAYOUTS}")
