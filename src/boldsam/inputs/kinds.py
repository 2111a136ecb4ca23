"""The table of the kinds of input. A new kind is one folder, and a row of `KINDS`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from boldsam._core.checks import check_name
from boldsam.errors import InputError
from boldsam.examples.labelled import Facts
from boldsam.inputs.arrays.floats import Unprocessed
from boldsam.inputs.arrays.kind import Arrays
from boldsam.inputs.images.kind import Images
from boldsam.inputs.kind import InputKind
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.inputs.series.kind import Series
from boldsam.inputs.sound.kind import Sound
from boldsam.inputs.tables.kind import Tables
from boldsam.sources.pool import Pool
from boldsam.sources.reading import Reading

if TYPE_CHECKING:
    from boldsam.recipe import Recipe

# Data that does not name its kind is of the first one that claims it.
KINDS: list[InputKind] = [Images(), Sound(), Series(), Tables(), Arrays()]
NO_PREPROCESSING = Unprocessed()


def kind_of(facts: Facts, recipe: Recipe | None = None) -> InputKind:
    """Return the kind of a pool or a data set. Only a recipe can make plain arrays a series."""
    if facts.kind:
        names = [kind.name for kind in KINDS]
        check_name("kind of input", facts.kind, names)
        return KINDS[names.index(facts.kind)]
    return next(kind for kind in KINDS if kind.claims(facts, recipe))


def refuse_other_keys(kind: InputKind, options: Recipe | Reading) -> None:
    """Refuse an option that belongs to another kind of input."""
    for key, owner in (item for other in KINDS for item in other.owns.items()):
        if getattr(options, key, None) and key not in kind.owns:
            raise InputError(f"{key} is for {owner}, and this data holds none: leave it out")


def adapted(pool: Pool, reading: Reading) -> Pool:
    """Apply the options that a pool's kind owns, such as `image_size`, and refuse the others'."""
    refuse_other_keys(kind := kind_of(pool), reading)
    return kind.adapted(pool, reading)


def preprocessing_from(stored: Mapping[str, Any]) -> Preprocessing:
    """Build the preprocessing that has these fields. It raises TypeError if none has."""
    for known in (known for kind in KINDS for known in kind.preprocessings):
        with suppress(TypeError):
            return known(**stored)
    raise TypeError("no preprocessing has these fields")
