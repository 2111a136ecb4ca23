"""Turning examples into the cards that a page shows, within a limit on the page's size."""

import io
from collections.abc import Sequence

import numpy as np
import soundfile
from markupsafe import Markup
from PIL import Image

from boldsam.data import Examples
from boldsam.examples.labelled import name_of
from boldsam.inputs.previews import Preview
from boldsam.report.case import Case
from boldsam.report.pages import data_uri, macros

_ROOM = 3_400_000  # Bytes for all cards, so that any mail server takes the page.
_LONGEST_SIDE, _QUALITY = 160, 88
_MOST_CURVES, _MOST_POINTS, _MOST_CELLS, _LONGEST_CELL = 8, 160, 20, 40
_LEAST_REACH = 3  # Standard deviations. Windows share this scale, so that they can be compared.


class Cards:
    """Makes the cards of a page, and counts their bytes.

    Attributes:
        room: The bytes that are left. A caller that may want many cards looks at this first.
        legend: The names of the channels that the curves show, if any card has curves.
    """

    def __init__(self, case: Case) -> None:
        self._case, self.count, self.room, self.legend = case, 0, _ROOM, list[str]()

    def of(self, examples: Examples, at: int, *lines: str, score: float | None = None) -> Markup:
        """Return the card of one example, with its name and these lines below it."""
        assert self._case.inspection is not None
        preprocessing = self._case.inspection.subject.preprocessing
        preview = preprocessing.preview(examples.inputs[at])
        if preview.curves is not None and not self.legend:
            columns, count = preprocessing.columns, preview.curves.shape[1]
            names = columns or [f"channel {at + 1}" for at in range(count)]
            self.legend = list(names[:_MOST_CURVES]) if count > 1 else []
        return self.showing(preview, name_of(examples, at), lines, score)

    def showing(
        self, preview: Preview, name: str, lines: Sequence[str], score: float | None = None
    ) -> Markup:
        cells = [(key[:_LONGEST_CELL], text[:_LONGEST_CELL]) for key, text in preview.cells]
        card = macros().card(
            name,
            lines,
            picture=None if preview.picture is None else _picture(preview.picture),
            sound=preview.sound and _sound(*preview.sound),
            curves=() if preview.curves is None else _curves(preview.curves),
            cells=cells[:_MOST_CELLS],
            more_cells=len(cells[_MOST_CELLS:]),
            score=score,
        )
        self.count += 1
        self.room -= len(card.encode(errors="replace"))
        return card


def _picture(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    is_tiny = image.width * image.height <= 16 * 16  # A lossy code would smear so few pixels.
    image.save(content := io.BytesIO(), "WEBP", quality=_QUALITY, lossless=is_tiny)
    return data_uri("image/webp", content.getvalue())


def _sound(samples: np.ndarray, rate: int) -> str:
    soundfile.write(content := io.BytesIO(), samples, rate, format="MP3")
    return data_uri("audio/mpeg", content.getvalue())


def _curves(readings: np.ndarray) -> list[str]:
    """Return each channel's points in a box of 320 by 160. A long one keeps its peaks."""
    readings = np.nan_to_num(readings[:, :_MOST_CURVES].astype(float))
    if len(readings) > _MOST_POINTS:
        parts = np.array_split(readings, _MOST_POINTS // 2)
        readings = np.array([end for part in parts for end in (part.min(0), part.max(0))])
    x = np.linspace(0, 320, len(readings)).round().astype(int)
    y = np.rint(80 - 78 * readings / max(_LEAST_REACH, abs(readings).max())).astype(int)
    return [" ".join(map("{},{}".format, x, own)) for own in y.T]
