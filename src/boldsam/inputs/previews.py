"""What a person is shown of one example, in a report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MOST_UNNAMED_CELLS = 16


class Preview(NamedTuple):
    """One example, in the forms that suit it.

    Attributes:
        picture: uint8 of [height, width, channels].
        sound: int16 samples, and how many of them make a second.
        curves: Standardised readings of [time, channels].
        cells: The name and the text of each of a row's cells.
    """

    picture: np.ndarray | None = None
    sound: tuple[np.ndarray, int] | None = None
    curves: np.ndarray | None = None
    cells: Sequence[tuple[str, str]] = ()


def as_pixels(values: np.ndarray) -> np.ndarray:
    """Stretch numbers to uint8, from black for the least to white for the greatest."""
    return np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)


def cell_text(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.7g}"


def preview_of_floats(raw: np.ndarray, scaled: np.ndarray, names: Sequence[str] | None) -> Preview:
    """Show a short row as cells, an array of three or more axes as a picture, and else curves."""
    if raw.ndim == 1 and (names or len(raw) <= _MOST_UNNAMED_CELLS):
        names = names or [f"column {at + 1}" for at in range(len(raw))]
        return Preview(cells=list(zip(names, map(cell_text, raw.tolist()), strict=True)))
    if raw.ndim < 3:
        curves = scaled.reshape(len(scaled), -1)
        return Preview(curves=curves if len(curves) > curves.shape[1] else curves.T)
    planes = raw.reshape(-1, *raw.shape[-2:])
    shown = planes if len(planes) == 3 else planes.mean(axis=0, keepdims=True)
    return Preview(picture=as_pixels(shown).transpose(1, 2, 0))
