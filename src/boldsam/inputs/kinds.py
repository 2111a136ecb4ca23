"""The kinds of input that a model can take. A new one is one file, and a row of `_KINDS`."""

from typing import Any

from boldsam.inputs._floats import Floats
from boldsam.inputs._kind import InputKind
from boldsam.inputs.images import Images
from boldsam.inputs.standardization import Preprocessing

_KINDS: tuple[InputKind, ...] = (IMAGES := Images(), FLOATS := Floats())


def kind_of(inputs: Any) -> InputKind:
    """For an array of stored examples."""
    return next(kind for kind in _KINDS if kind.holds(inputs))


def kind_for(preprocessing: Preprocessing) -> InputKind:
    return next(kind for kind in _KINDS if isinstance(preprocessing, kind.preprocessing))
