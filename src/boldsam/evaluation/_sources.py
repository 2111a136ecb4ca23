"""Finding test examples for a trained model."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from boldsam._core.spelling import listed_sources
from boldsam.data import Data, Examples
from boldsam.data.data_sets import data_in
from boldsam.data.from_recipe import datasets_in, is_named
from boldsam.data.loading import frames_in, read_pool
from boldsam.data.one_class import with_faults_tested
from boldsam.data.options import reread
from boldsam.data.torch_sets import dataset_pool
from boldsam.errors import InputError
from boldsam.examples.labelled import digest_of, named
from boldsam.inputs.preprocessing import Preprocessing
from boldsam.sources.reading import Reading
from boldsam.splits.seen import Marks, positions_in, seen_among, words_in


class Origin(NamedTuple):
    """Where a trained model's data came from, how it was read, and what was trained on."""

    source: str | list[str] | None
    sha256: str
    preprocessing: Preprocessing
    reading: Reading  # As in training.
    fitting: Reading  # For other data.
    scored: str | None = None  # Which of its own test examples count, if not all.
    marks: Sequence[Marks] = ()  # Of what it was trained on. A packed file has none.


class Scored(NamedTuple):
    examples: Examples
    classes: list[str]
    own: Data | None  # The whole, if it is what the model was trained on.
    categories: Mapping[str, Sequence[str]] | None = None
    group_names: Sequence[str] | None = None
    is_set_aside: bool = False  # Whether we chose these examples, as the data has no test part.

    @classmethod
    def of(cls, data: Data, is_own: bool, is_set_aside: bool = False) -> "Scored":
        facts = data.categories, data.group_names, is_set_aside
        return cls(named(data.test, 0), list(data.classes), data if is_own else None, *facts)


def examples_for(source: Any, origin: Origin) -> Scored:
    """Return the test examples of some data, without any that the model is known to have seen.

    Other data with no test part is all test data.
    """
    found = _test_examples(source, origin)
    if found.own is not None:
        if not origin.scored:
            return found
        kept = positions_in(origin.scored, len(found.examples))
        return found._replace(examples=found.examples.take(kept))
    words = words_in(origin.fitting.columns, found.categories)
    is_seen = seen_among(found.examples.inputs, words, origin.marks)
    if is_seen.all():
        warnings.warn(
            "the model was trained on all of these examples, or on near copies, so this is a "
            "training score",
            stacklevel=4,
        )
    elif is_seen.any():
        warnings.warn(
            f"the model was trained on {is_seen.sum():,} of the {len(is_seen):,} examples, or on "
            "near copies, and they are left out",
            stacklevel=4,
        )
        return found._replace(examples=found.examples.take(~is_seen))
    return found


def _test_examples(source: Any, origin: Origin) -> Scored:
    if isinstance(source, Data):
        source = with_faults_tested(reread(source, origin.reading), origin.reading)
        is_own = digest_of(source) == origin.sha256
        origin.preprocessing.require_suitable(source)
        return Scored.of(source, is_own)
    is_home = is_named(source) and origin.source is not None and _same(source, origin.source)
    reading = origin.reading if is_home else origin.fitting
    pool = (
        read_pool(source, reading)
        if is_named(source) or frames_in(source)
        else dataset_pool(*datasets_in(source), None, reading)
    )
    if pool.is_split_here and not is_home:
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            # It may be too small to have been split, or be the model's own data in another place.
            again = origin.reading.test_groups
            data = data_in(read_pool(source, origin.reading) if again else pool)
            if digest_of(data) == origin.sha256:
                return Scored.of(data, True, True)
        if not origin.marks:
            warnings.warn(
                f"the data has no test part, so all {len(pool.examples):,} examples are scored. "
                "Any that the model was trained on make the scores too good",
                stacklevel=5,
            )
        return Scored(pool.examples, list(pool.classes), None, pool.categories, pool.group_names)
    is_own = digest_of(data := data_in(pool)) == origin.sha256
    if pool.is_split_here and not (is_own or origin.marks):
        raise InputError(
            f"{source} has changed, so its test part may now hold examples that the model was "
            "trained on: evaluate a run of format 4 or later, or pass new examples as --data"
        )
    return Scored.of(data, is_own, pool.is_split_here)


def _same(*sources: Any) -> bool:
    one, other = ([Path(p).expanduser().resolve() for p in listed_sources(s)] for s in sources)
    return one == other
