"""Setting test examples aside from a source that has no test part."""

import numpy as np

from boldsam.examples.labelled import Examples
from boldsam.splits.dealing import strata, whole_groups, with_every_class
from boldsam.splits.families import Relatives
from boldsam.splits.stretches import stretches_of_log

TEST_SHARE = 0.2
_OVERLAPPING = 1 / 4  # If this share of the examples overlap, they are windows of recordings.


def set_test_aside(
    examples: Examples, priority: np.ndarray, copies: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Choose a fifth of each class as test data, lowest priority first, in whole families.

    Returns a mask of those, a mask of the other examples that overlap them, and the groups.
    If the examples were cut from recordings, their stretches become the groups.
    """
    classes, groups = strata(examples.labels), examples.groups
    groups = stretches_of_log(examples) if groups is None else groups
    relatives = Relatives(examples.inputs, classes, groups) if copies == "together" else None
    families = np.arange(len(examples)) if groups is None else groups
    if relatives:
        if examples.groups is not None:
            relatives.forget_overlaps()
        families = relatives.families(groups)
        if groups is None and relatives.overlapping_share >= _OVERLAPPING:
            groups = families
        elif groups is None:  # Equal priorities, as of files with one name, go by the content.
            families = relatives.fingerprints[families] + families * relatives.is_by_chance
    is_test = whole_groups(classes, families, priority, TEST_SHARE)
    if groups is not None:
        is_test = with_every_class(is_test, classes, families, TEST_SHARE)
    return is_test, (relatives.of(is_test) if relatives else is_test) & ~is_test, groups
