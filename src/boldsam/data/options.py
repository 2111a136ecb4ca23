"""Turning options into a `Reading`, and reading a data set again with other options."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from boldsam._core.spelling import size_of
from boldsam.data.data_sets import Data
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.recipe import Recipe
from boldsam.sources.reading import READING_KEYS, Reading


def reading_of(image_size: int | str | None = None, ignore: Any = (), **options: Any) -> Reading:
    """Build a `Reading` from the options as people type them."""
    options = {key: tuple(v) if isinstance(v, list) else v for key, v in options.items()}
    options |= {k: str(options[k]) for k in ("label", "group") if options.get(k) is not None}
    ignored = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    return Reading(None if image_size is None else size_of(image_size), ignore=ignored, **options)


_HOW_READ: WeakKeyDictionary[Data, tuple[Callable[[Reading], Data], Reading]] = WeakKeyDictionary()


def remembered(read: Callable[[Reading], Data], reading: Reading) -> Data:
    """Call `read`, and remember how the data was read, so that `reread` can repeat it."""
    _HOW_READ[data := read(reading)] = read, reading
    return data


def reread(data: Data, wanted: Reading) -> Data:
    """Read data from `load` or `from_dataset` again if a run has other rules or pixel range."""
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
    """Return a recipe's reading, with what the trained model's `fitted` preprocessing settles."""
    reading = reading_of(**{key: getattr(recipe, key) for key in READING_KEYS})
    return reading if fitted is None else fitted.settled(reading)
