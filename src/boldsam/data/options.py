"""Turning options into a `Reading`, and reading a data set again with other options."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from boldsam._core.spelling import size_of
from boldsam.data.data_sets import Data
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.recipe import Recipe
from boldsam.sources.reading import READING_KEYS, Reading


def reading_of(
    image_size: int | str | None = None,
    label: str | None = None,
    group: str | None = None,
    ignore: str | Iterable[str] = (),
    copies: str = "together",
    **more: Any,
) -> Reading:
    """From the options as people type them."""
    size = None if image_size is None else size_of(image_size)
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    more = {key: tuple(v) if isinstance(v, list) else v for key, v in more.items()}
    label, group = (None if name is None else str(name) for name in (label, group))
    return Reading(size, label, group, ignored, copies, **more)


_HOW_READ: WeakKeyDictionary[Data, tuple[Callable[[Reading], Data], Reading]] = WeakKeyDictionary()


def remembered(read: Callable[[Reading], Data], reading: Reading) -> Data:
    """What `read` gives, such that `reread` can repeat it."""
    _HOW_READ[data := read(reading)] = read, reading
    return data


def reread(data: Data, wanted: Reading) -> Data:
    """What `load` or `from_dataset` gave, with the copies and the pixel range that a run has."""
    if data not in _HOW_READ:
        return data
    read, own = _HOW_READ[data]
    has_range = not data.pixel_range or wanted.pixel_range in ("open", list(data.pixel_range))
    if has_range and (wanted.copies, wanted.reader) == (own.copies, own.reader):
        return data
    return read(
        own._replace(**{k: getattr(wanted, k) for k in ("copies", "pixel_range", "reader")})
    )


def reading_in(recipe: Recipe, fitted: Preprocessing | None = None) -> Reading:
    """With `fitted`, for a model that has been trained."""
    reading = reading_of(**{key: getattr(recipe, key) for key in READING_KEYS})
    return reading if fitted is None else fitted.settled(reading)
