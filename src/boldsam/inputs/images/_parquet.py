"""Reading image sets from Parquet files, as the Hugging Face hub stores them."""

import io
import json
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.inputs.images.decoding import read_image
from boldsam.inputs.images.stacking import stacked
from boldsam.sources.labels import encoded
from boldsam.sources.losses import Loss
from boldsam.sources.parquet import opened_parquet, parquet_files, picked_files
from boldsam.sources.parts import warn_unread
from boldsam.sources.pool import Found, Pool, pooled
from boldsam.sources.reading import Reading

_ROWS_AT_ONCE = 64


def read_parquet(path: Path, reading: Reading, needs_parts: bool = False) -> Found | None:
    """Find Parquet files that have a column of images."""
    if not (parts := parquet_files(path, needs_parts)):
        return None
    with opened_parquet(next(iter(parts))) as file:
        if not any(_holds_images(file, field) for field in file.schema_arrow):
            return None
    reading.refuse_columns(path, "label")
    return Found(path, list(parts), reading, lambda: _decode(path, parts, reading))


def _labelled(parts: dict[Path, str | None], label: str | None) -> dict[Path, str | None]:
    """Leave out a competition's test files, whose labels the hub omits or fills with −1."""
    train, test = ([path for path in parts if parts[path] == part] for part in ("train", "test"))
    if train and test:
        with opened_parquet(train[0]) as file:
            label = _columns(train[0], file.schema_arrow, label)[1]
        if _labels_in(test, label) <= {None, "", -1} - _labels_in(train, label):
            warn_unread(test, "it has no labels")
            return {path: part for path, part in parts.items() if part != "test"}
    return parts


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


def _labels_in(files: list[Path], label: str) -> set[Any]:
    found: set[Any] = set()
    for path in files:
        with opened_parquet(path) as file:
            values = file.read([label]).to_pydict().get(label, ())
        found.update(value if isinstance(value, Hashable) else str(value) for value in values)
    return found


def _decode(root: Path, parts: dict[Path, str | None], reading: Reading) -> Pool:
    files = picked_files(root, _labelled(parts, reading.label))
    labels: list[Any] = []
    is_test: list[bool] = []
    rows: list[str] = []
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
                    rows.append(f"{path}:{at}")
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
    examples = Examples(inputs, numbers, names=np.array(rows, object))
    whole = Pool(examples, classes, is_test.count(False), pixel_range=pixel_range)
    return pooled(whole, reading)


def _columns(path: Path, schema: Any, label: str | None) -> tuple[str, str, list[str] | None]:
    """Return the columns of images and of labels, and the classes' names if the hub has them."""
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
