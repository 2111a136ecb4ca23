"""The kinds of input that a model can take. A new one is one file, and a row of `_KINDS`."""

from typing import Any

from boldsam.inputs.arrays.scaling import Floats
from boldsam.inputs.images.decoding import Images
from boldsam.inputs.kind import InputKind
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.series.scaling import Series
from boldsam.inputs.sound.kind import Sound
from boldsam.inputs.tables._coded_rows import EncodedRows
from boldsam.inputs.tables._coded_rows import as_stored as as_stored
from boldsam.inputs.tables._coded_rows import warn_of_new_words as warn_of_new_words

IMAGES, SOUND, FLOATS, SERIES = Images(), Sound(), Floats(), Series()
# The last two are floats too, which only their preprocessing tells apart.
_KINDS: tuple[InputKind, ...] = (IMAGES, SOUND, FLOATS, SERIES, EncodedRows())


def kind_of(inputs: Any) -> InputKind:
    """For an array of stored examples."""
    return next(kind for kind in _KINDS if kind.holds(inputs))


def kind_for(preprocessing: Preprocessing) -> InputKind:
    return next(kind for kind in _KINDS if isinstance(preprocessing, kind.preprocessing))
