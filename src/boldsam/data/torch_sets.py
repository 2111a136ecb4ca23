"""Reading any torch `Dataset` of inputs and labels."""

import warnings
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from boldsam._core.progress import counted
from boldsam.data.data_sets import Data, data_in
from boldsam.data.options import reading_of, remembered
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, numbered, warn_if_rounded
from boldsam.examples.rows import Spool, spooled
from boldsam.inputs.images.decoding import pixels_of
from boldsam.inputs.images.stacking import stacked
from boldsam.inputs.kinds import adapted
from boldsam.sources.labels import encoded
from boldsam.sources.losses import Loss
from boldsam.sources.pool import Pool, pooled
from boldsam.sources.reading import Reading

_INPUT_KEYS = ("pixel_values", "image", "img", "input", "x")
_LABEL_KEYS = ("label", "labels", "target", "y")


def from_dataset(
    train: Dataset[Any],
    test: Dataset[Any] | None = None,
    *,
    classes: Sequence[str] | None = None,
    image_size: int | str | None = None,
) -> Data:
    """Turn torch Datasets into `Data`, by reading each item once into a temporary file.

    Args:
        train: Its items are (input, label) pairs, or mappings such as `{"image": ..., "label":
            ...}`. An input is a PIL image, uint8 pixels, or floats, which are used as they are.
        test: By default a fifth of each class of `train`.
        classes: By default the data set's own `classes`, or else its labels.
        image_size: As in `load`.
    """
    return remembered(partial(dataset_data, train, test, classes), reading_of(image_size))


def dataset_data(train: Any, test: Any, classes: Sequence[str] | None, reading: Reading) -> Data:
    return data_in(dataset_pool(train, test, classes, reading))


def dataset_pool(train: Any, test: Any, classes: Sequence[str] | None, reading: Reading) -> Pool:
    labels: list[Any] = []
    origins: list[Any] = []
    ends: list[int] = []

    def inputs() -> Iterator[Any]:
        for dataset in (train,) if test is None else (train, test):
            for at, item in enumerate(_items(dataset)):
                x, label = _pair(item, place := f"item {at} of the {type(dataset).__name__}")
                labels.append(label)
                origins.append(_origin(dataset, at))
                yield place, x
            if len(labels) == max(ends, default=0):
                raise InputError(f"the {type(dataset).__name__} is empty")
            ends.append(len(labels))

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # So that a run on random transforms can resume.
        _warn_if_random(train)
        first = next(stream := inputs())
        stream = chain([first], stream)
        if isinstance(first[1], Image.Image) or _holds_pixels(first[1]):
            stored, pixel_range = stacked(stream, _pixels, reading)
        else:
            stored, pixel_range = _floats((x for _, x in stream), first[1]), None
    shared, own = _renumbered(labels, origins, _names_in(train))
    numbers, names = _classes(shared, (own or None) if classes is None else classes)
    whole = Pool(Examples(stored, numbers), names, ends[0], pixel_range=pixel_range)
    return adapted(pooled(replace(whole, standardize=stored.dtype == np.uint8), reading), reading)


def _items(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, IterableDataset):
        return iter(dataset)
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(f"a {type(dataset).__name__} is no Dataset with a length, or iterable one")
    return (dataset[at] for at in range(len(dataset)))


def _pair(item: Any, place: str) -> tuple[Any, Any]:
    """Return a Dataset's item as an image or array, and a plain label."""
    if isinstance(item, Mapping):
        keys = [next((k for k in own if k in item), None) for own in (_INPUT_KEYS, _LABEL_KEYS)]
        item = [item[key] for key in keys if key is not None]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"{place} must be an (input, label) pair, or have an image and a label")
    x, label = (v.detach().cpu() if isinstance(v, torch.Tensor) else v for v in item)
    if isinstance(x, torch.Tensor) and x.is_floating_point():
        x = x.float()
    if not isinstance(x, Image.Image):
        x = np.asarray(x)
        if x.dtype.kind not in "biuf" or not x.ndim:
            raise InputError(f"the input of {place} must be an image or an array of numbers")
    if (label := np.asarray(label)).size != 1:
        raise InputError(f"{place} must have one label")
    label = label.item()
    return x, int(label) if isinstance(label, float) and label.is_integer() else label


def _warn_if_random(dataset: Any) -> None:
    if isinstance(dataset, IterableDataset):
        return
    place = f"item 0 of the {type(dataset).__name__}"
    again = (item for _ in range(5) for item in islice(_items(dataset), 1))
    if len({np.asarray(_pair(item, place)[0]).tobytes() for item in again}) > 1:
        warnings.warn(
            "the Dataset has a random transform, and each item is read only once: remove that, "
            "and use the recipe's augmentation",
            stacklevel=3,
        )


def _holds_pixels(x: np.ndarray) -> bool:
    return x.dtype == np.uint8 and x.ndim in (2, 3)


def _pixels(item: tuple[str, Any], lost: set[Loss], deep_colour: bool) -> np.ndarray:
    if isinstance(x := item[1], Image.Image):
        return pixels_of(x, lost, deep_colour)
    if not _holds_pixels(x):
        raise InputError(f"the Dataset mixes images with {x.dtype} of shape {list(x.shape)}")
    channels_first = x.ndim == 3 and x.shape[0] <= 4 < x.shape[2]
    return np.atleast_3d(x.transpose(1, 2, 0) if channels_first else x)


def _floats(inputs: Iterator[Any], first: np.ndarray) -> np.ndarray:
    spool = Spool(np.result_type(first.dtype, np.float32), first.shape)
    for at, x in enumerate(map(np.asarray, counted(inputs, "Reading the Dataset", "items"))):
        if x.shape != first.shape:
            raise InputError(
                f"input {at} has shape {list(x.shape)}, and the first has {list(first.shape)}"
            )
        spool.extend(x[None])
    values = spool.finish()
    warn_if_rounded(values, "the Dataset")
    return values if values.dtype == np.float32 else spooled(values, np.float32)


def _names_in(dataset: Any) -> list[str]:
    """Return the names of a Dataset's classes, or an empty list if it has none."""
    if hasattr(dataset, "classes"):
        names = dataset.classes
    elif isinstance(features := getattr(dataset, "features", None), Mapping):  # Hugging Face's.
        label = next((features[key] for key in _LABEL_KEYS if key in features), None)
        names = getattr(label, "names", None)
    else:
        inner = next(iter(getattr(dataset, "datasets", ())), getattr(dataset, "dataset", None))
        names = None if inner is None else _names_in(inner)
    return [] if names is None else list(map(str, names))


def _origin(dataset: Any, at: int) -> Any:
    """Return the Dataset that an item comes from, inside any Subset or ConcatDataset."""
    while not hasattr(dataset, "classes") and type(dataset) in (Subset, ConcatDataset):
        if isinstance(dataset, Subset):
            dataset, at = dataset.dataset, int(dataset.indices[at])
        else:
            part = bisect_right(dataset.cumulative_sizes, at)
            dataset, at = dataset.datasets[part], at - [0, *dataset.cumulative_sizes][part]
    return dataset


def _renumbered(labels: list[Any], origins: list[Any], first: list[str]) -> tuple[Any, list[str]]:
    """Give the labels of several Datasets one numbering, and return them with the classes.

    The classes in `first` keep their numbers.
    """
    classes = list(first)
    numbers: dict[tuple[int, int], int] = {}
    for key, origin in {id(origin): origin for origin in origins}.items():
        if first and (names := _names_in(origin)) != first:
            classes += [name for name in names if name not in classes]
            numbers |= {(key, at): classes.index(name) for at, name in enumerate(names)}
    return [numbers.get((id(o), own), own) for o, own in zip(origins, labels, strict=True)], classes


def _classes(labels: list[Any], names: Sequence[str] | None) -> tuple[np.ndarray, Sequence[str]]:
    """Return the class numbers and names for a Dataset's labels.

    Whole numbers keep their values, so that a model's output i stays the user's class i.
    """
    if all(isinstance(label, int) and label >= 0 for label in labels):
        numbers = np.array(labels, np.int64)
        if names is not None or numbers.max() < max(len(labels), 1000):
            return numbers, numbered(int(numbers.max()) + 1) if names is None else names
    numbers, found = encoded(labels, "the Dataset")
    if names is None:
        return numbers, found
    if unknown := set(found) - set(names := list(map(str, names))):
        raise InputError(f"the Dataset has the label {min(unknown)!r}, which is not in its classes")
    return np.array([names.index(name) for name in found])[numbers], names
