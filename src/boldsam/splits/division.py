"""Dividing data into the parts that train, validate, certify and test, with no leak between."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import BaseData, Examples, unread
from boldsam.examples.rows import joined_rows
from boldsam.migrations.readers import rules_of
from boldsam.splits.aside import TEST_SHARE
from boldsam.splits.dealing import strata, stratified_rows, whole_groups, with_every_class
from boldsam.splits.families import Relatives
from boldsam.splits.seen import Marks, marks_of, seen_among, validated_among, words_in
from boldsam.splits.stretches import stretches_of_log

if TYPE_CHECKING:
    from boldsam.recipe import Recipe


_HOLDOUT_STREAM = 1


class Split(NamedTuple):
    """The positions of each part of the data.

    Attributes:
        train: The rows of `Data.train` to train on. Every prefix holds each class in proportion.
        labels: The labels of those rows, with any label noise.
        validation: The rows of `Data.train` to validate on.
        holdout: The rows of `Data.train` on which a certificate counts its errors, ascending.
        test: The rows of `Data.test` to score. Those that the model may have seen are missing.
        marks: Hashes of all that the model has been trained on, by this run and by earlier ones.
    """

    train: np.ndarray
    labels: np.ndarray
    validation: np.ndarray
    holdout: np.ndarray
    test: np.ndarray
    marks: Sequence[Marks] = ()

    def parts(self, data: BaseData) -> tuple[Examples, Examples]:
        """Return the training and validation examples, whose inputs are read as they are used."""
        train = replace(unread(data.train, self.train), labels=self.labels)
        return train, unread(data.train, self.validation)


def parts_of(data: BaseData, recipe: Recipe) -> tuple[Examples, Examples]:
    """Return the training and validation examples of a run that builds on no other."""
    return divided(data, recipe).parts(data)


def holdout_of(data: BaseData, recipe: Recipe, firsts: np.ndarray | None = None) -> np.ndarray:
    """Draw the positions of a certificate's examples, in whole families and heeding no label.

    Training never reads them. A certificate's check repeats the draw, so it takes uniform numbers
    alone, which NumPy keeps stable. `firsts` is what `Rules.originals` gives, if that is known.
    """
    if not (share := recipe.holdout):
        return np.arange(0)
    if recipe.copies == "apart":
        firsts = np.arange(len(data.train))
    elif firsts is None:
        firsts = rules_of(recipe.reader).originals(data.train)
    count = len(distinct := np.unique(firsts))
    if not 0 < (size := round(share * count)) < count:
        raise InputError(
            f"holdout = {share} of {count} different examples leaves one of the two parts empty"
        )
    order = np.random.Generator(np.random.PCG64([recipe.seed, 0, _HOLDOUT_STREAM])).random(count)
    return np.flatnonzero(np.isin(firsts, distinct[order.argsort(kind="stable")[:size]]))


def divided(
    data: BaseData, recipe: Recipe, earlier: Sequence[Marks] = (), tests: int | None = None
) -> Split:
    """Divide the data into training, validation, holdout and test rows, as the recipe asks.

    Only the first `tests` test examples are looked at, or all for None.
    What `earlier` runs trained on is never scored.
    """
    count, holdout = len(data.train), holdout_of(data, recipe)
    rows, generator = np.delete(np.arange(count), holdout), np.random.default_rng(recipe.seed)
    test = data.test.take(np.s_[:tests])
    inputs = joined_rows(data.train.inputs, test.inputs)
    classes = strata(np.concatenate([data.train.labels, test.labels]))
    groups = stretches_of_log(data.train) if data.train.groups is None else data.train.groups
    if groups is not None:  # The test data counts as one more group.
        numbers = np.unique(groups, return_inverse=True)[1]
        groups = np.pad(numbers, (0, len(test)), constant_values=numbers.max() + 1)
    relatives = Relatives(inputs, classes, groups)
    if recipe.copies == "apart":
        relatives.forget_copies()
    if recipe.copies == "apart" or recipe.group:  # Windows of two named groups cannot overlap.
        relatives.forget_overlaps()
    words = words_in(data.columns, data.categories)
    is_seen = seen_among(inputs, words, earlier) & ~relatives.is_by_chance
    if recipe.group and earlier:
        is_seen = _with_their_groups(is_seen, data)

    is_test = _scored_test(relatives, classes, is_seen, rows, count)
    rows = rows[~(is_related := relatives.of(is_test))[rows]]
    if left_out := is_related[:count].sum():
        _tell(left_out, count, "training", "are near copies of test examples, or overlap them")

    def drawn(own: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        families = relatives.families()[own] if groups is None else _tied(relatives, groups, own)
        is_plain = groups is None and len(np.unique(families)) == len(own)
        ties = None if is_plain else families
        held, rest = drawn_validation(classes[own], ties, share, generator, groups is not None)
        return own[held], own[rest]

    held, rest = drawn(rows, recipe.validation)
    if is_seen[held].any():  # The earlier run's validation examples stay so, and new ones fill up.
        was_held = validated_among(inputs, words, earlier) & ~is_seen & ~relatives.is_by_chance
        kept, new = rows[was_held[rows]], rows[~(is_seen | was_held)[rows]]
        more = drawn(new, np.clip((len(held) - len(kept)) / max(1, len(new)), 0, 0.5))[0]
        rest = np.setdiff1d(rows, held := np.concatenate([kept, more]))
    is_held = np.bincount(held, minlength=len(inputs)) > 0
    train, labels = training_subset(data, rest[~relatives.of(is_held)[rest]], recipe, generator)
    marks = [*earlier, marks_of(inputs, words, relatives, train, held)]
    return Split(train, labels, held, holdout, np.flatnonzero(is_test[count:]), marks)


def _tied(relatives: Relatives, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a family number for each of these rows, ignoring the groups of all other rows."""
    alone = groups.max() + 1 + relatives.copies
    alone[rows] = groups[rows]
    return relatives.families(alone)[rows]


def _with_their_groups(is_seen: np.ndarray, data: BaseData) -> np.ndarray:
    """Widen a mask to whole groups: a model that knows a person is not tested on that person."""
    masks = zip(np.split(is_seen, [len(data.train)]), (data.train, data.test), strict=True)
    return np.concatenate(
        [own if p.groups is None else np.isin(p.groups, p.groups[own]) for own, p in masks]
    )


def _scored_test(
    relatives: Relatives, classes: np.ndarray, is_seen: np.ndarray, rows: np.ndarray, count: int
) -> np.ndarray:
    """Return a mask of the test examples to score, among all examples.

    Their near copies must leave the training data. If that would take half of a class, only those
    in a fifth of the families are scored.
    """
    is_own = np.arange(len(classes)) >= count
    if not (is_test := is_own & ~is_seen).any() and is_own.any():
        raise InputError(
            "the init or teacher run has trained on every test example, or on near copies: give "
            "test data that it never saw"
        )
    if left_out := is_seen[count:].sum():
        _tell(left_out, is_own.sum(), "test", "were trained on by the init or teacher run")

    def takes_half_a_class(is_scored: np.ndarray) -> bool:
        lost = np.bincount(classes[rows], relatives.of(is_scored)[rows])
        return bool((2 * lost > np.bincount(classes[rows])).any())

    if takes_half_a_class(is_test):
        priority = np.random.Generator(np.random.PCG64(0)).random(len(classes))
        is_free = ~relatives.of(~is_own)
        is_dealt = whole_groups(classes, relatives.families(), priority, TEST_SHARE)
        if not (is_kept := is_test & (is_free | is_dealt)).any():
            raise InputError(
                "every test example has a copy or an overlapping window in the training data: give "
                "other test data, or set copies = apart if they are alike by chance"
            )
        left_out = is_test.sum() - is_kept.sum()
        _tell(left_out, is_own.sum(), "test", "have near copies in the training data")
        return is_kept
    return is_test


def _tell(count: int, total: int, part: str, reason: str) -> None:
    warnings.warn(
        f"{count:,} of the {total:,} {part} examples {reason}, and are left out", stacklevel=2
    )


def drawn_validation(
    classes: np.ndarray,
    families: np.ndarray | None,
    share: float,
    generator: np.random.Generator,
    needs_every_class: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the validation examples and of the rest, each in a random order."""
    order = stratified_rows(classes, generator)
    if families is None or not len(order):
        return order[: (size := round(share * len(order)))], order[size:]
    is_held = whole_groups(classes, families, generator.random(len(order)), share)
    if needs_every_class:
        is_held = with_every_class(is_held, classes, families, share)
    return order[is_held[order]], order[~is_held[order]]


def training_subset(
    data: BaseData, rest: np.ndarray, recipe: Recipe, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `train_size` of the remaining positions, and their labels with `label_noise`."""
    size, noise, labels = recipe.train_size, recipe.label_noise, data.train.labels
    if not 0 <= recipe.validation < 1:
        raise InputError(f"validation must be a share from 0 to below 1, not {recipe.validation}")
    if noise and labels.dtype.kind == "f":
        raise InputError("label_noise redraws classes, and regression has none: leave it out")
    if not 0 <= noise <= 1:
        raise InputError(f"label_noise must be a share from 0 to 1, not {noise}")
    if size is not None and not 1 <= size <= len(rest):
        raise InputError(
            f"train_size must be from 1 to the {len(rest)} examples left after the validation "
            f"split, not {size}"
        )
    train = rest[stratified_rows(strata(labels[rest]), generator)][:size]
    labels, noisy = labels[train], generator.permutation(len(train))[: round(noise * len(train))]
    labels[noisy] = generator.integers(len(data.classes), size=len(noisy))
    return train, labels
