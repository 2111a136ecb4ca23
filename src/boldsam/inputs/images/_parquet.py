"""Parquet files: tables, and image sets as the Hugging Face hub stores them."""

import io
import json
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.inputs.images.decoding import entries_of, read_image
from boldsam.inputs.images.stacking import stacked
from boldsam.inputs.tables.files import decode_tables
from boldsam.sources.cache import decoded
from boldsam.sources.frames import PARQUET, opened_parquet
from boldsam.sources.labels import encoded
from boldsam.sources.losses import Loss
from boldsam.sources.parts import part_in, pick_parts, warn_unread
from boldsam.sources.pool import Pool, Reading, pooled
from boldsam.sources.table import listed

_ROWS_AT_ONCE = 64


def read_parquet(path: Path, reading: Reading, needs_parts: bool = False) -> Pool | None:
    """With `needs_parts`, only files that are named as training or test data count."""
    parts = parquet_files(path)
    if not parts or (needs_parts and not any(part_in(str(f.relative_to(path))) for f in parts)):
        return None
    return decoded(path, list(parts), reading, lambda: _decode_any(path, parts, reading))


def _decode_any(root: Path, parts: dict[Path, str | None], reading: Reading) -> Pool:
    with opened_parquet(next(iter(parts))) as file:
        has_images = any(_holds_images(file, field) for field in file.schema_arrow)
    files = _picked(root, parts, reading if has_images else None)
    if not has_images:
        train, test = ([path for path in files if files[path] == part] for part in (False, True))
        return decode_tables(train or test, test if train else [], reading)
    reading.refuse_columns(root, "label")
    return _decode(files, reading)


def _holds_images(file: Any, field: Any) -> bool:
    """Tell a column of image files from one of other bytes, by its name or its first values."""
    if "binary" not in str(field.type):
        return False
    if field.name.lower() in ("image", "img"):
        return True
    for batch in islice(file.iter_batches(_ROWS_AT_ONCE, columns=[field.name]), 1):
        for cell in batch.column(0).to_pylist():
            with suppress(InputError, TypeError):
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                return read_image(io.BytesIO(content or b""), set(), field.name) is not None
    return False


def parquet_files(root: Path) -> dict[Path, str | None]:
    """That file, or those in `root` or in one folder below it, and the part that each is of."""
    if not root.is_dir():
        return {root: "train"} if root.suffix.lower() == PARQUET else {}
    below = [root, *(path for path in entries_of(root) if path.is_dir())]
    files = [p for folder in below for p in entries_of(folder) if p.suffix.lower() == PARQUET]
    parts = {path: part_in(str(path.relative_to(root))) for path in files}
    return parts if any(parts.values()) else dict.fromkeys(files, "train")


def _picked(root: Path, parts: dict[Path, str | None], reading: Reading | None) -> dict[Path, bool]:
    """The files to read, and whether each is test data. A table comes with no `reading`."""
    warn_unread([path for path, part in parts.items() if not part], "it is not train or test")
    train, test = ([path for path in parts if parts[path] == part] for part in ("train", "test"))
    if len(homes := {path.parent for path in train}) > 1:
        raise InputError(f"{root} holds several data sets: name one, such as {min(homes)}")
    if train and test and reading:
        # The hub fills a competition's test labels with −1, or leaves them out.
        with opened_parquet(train[0]) as file:
            label = _columns(train[0], file.schema_arrow, reading.label)[1]
        if _labels_in(test, label) <= {None, "", -1} - _labels_in(train, label):
            warn_unread(test, "it has no labels")
            parts = {path: part for path, part in parts.items() if part != "test"}
    picked = pick_parts({part: path for path, part in parts.items() if part})
    wanted = {parts[path]: use == "test" for use, path in picked.items()}
    return {path: wanted[part] for path, part in parts.items() if part in wanted}


def _labels_in(files: list[Path], label: str) -> set[Any]:
    found: set[Any] = set()
    for path in files:
        with opened_parquet(path) as file:
            values = file.read([label]).to_pydict().get(label, ())
        found.update(value if isinstance(value, Hashable) else str(value) for value in values)
    return found


def _decode(files: dict[Path, bool], reading: Reading) -> Pool:
    labels: list[Any] = []
    is_test: list[bool] = []
    names: dict[Path, list[str] | None] = {}

    def images() -> Iterator[tuple[str, bytes]]:
        for path in sorted(files, key=files.__getitem__):
            with opened_parquet(path) as file:
                image, label, names[path] = _columns(path, file.schema_arrow, reading.label)
                batches = file.iter_batches(_ROWS_AT_ONCE, columns=[image, label])
                for at, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                    place = f"{path}, row {at} (from 0)"
                    labels.append(_checked_label(row[label], names[path], place))
                    is_test.append(files[path])
                    content = row[image]["bytes"] if isinstance(row[image], dict) else row[image]
                    yield place, content or b""
        if not labels:
            raise InputError(f"{next(iter(files))} has no rows")

    def decode(item: tuple[str, bytes], lost: set[Loss], deep_colour: bool) -> np.ndarray:
        return read_image(io.BytesIO(item[1]), lost, deep_colour, f"in {item[0]}")

    inputs, pixel_range = stacked(images(), decode, reading)
    classes, *others = names.values()
    if any(other != classes for other in others):
        raise InputError(f"the Parquet files beside {next(iter(files))} name different classes")
    if classes:
        numbers = np.array(labels, int)
    else:
        numbers, classes = encoded(labels, min(files), reading.is_scoring)
    whole = Pool(Examples(inputs, numbers), classes, is_test.count(False), pixel_range=pixel_range)
    return pooled(whole, reading)


def _columns(path: Path, schema: Any, label: str | None) -> tuple[str, str, list[str] | None]:
    """The columns of images and of labels, and the classes' names if the hub stored them."""
    notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = notes.get("info", {}).get("features", {})
    named = {
        name: own["names"]
        for name, own in features.items()
        if isinstance(own, dict) and "names" in own and name in schema.names
    }
    images = [field.name for field in schema if "binary" in str(field.type)]
    if not images:
        raise InputError(f"{path} has no column of images")
    images = [name for name in images if name.lower() in ("image", "img")] or images
    if len(images) > 1:
        raise InputError(f"{path} has several columns of images, {listed(images)}: name one image")
    likely = [name for name in schema.names if name.lower() in ("label", "labels")] or list(named)
    if label is None and len(likely) == 1:
        label = likely[0]
    if label is None or label not in schema.names:
        problem = f"has no column {label!r}" if label else "needs --label, to name its classes"
        raise InputError(f"{path} {problem}: its columns are {listed(schema.names)}")
    return images[0], label, named.get(label)


def _checked_label(label: Any, names: list[str] | None, place: str) -> Any:
    if not isinstance(label, int | str | float) or (names and label not in range(len(names))):
        raise InputError(
            f"the label in {place} is {label!r:.40}, which is no class: leave out unlabelled files"
        )
    return label
