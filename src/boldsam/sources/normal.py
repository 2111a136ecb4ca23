"""Telling normal examples from faults by their labels, for a model that learns the normal ones."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.sources.cells import name_of

UNLABELLED = "unlabelled"  # The class of examples that have no label. They count as normal.

_NORMAL = re.compile(r"normal|healthy|ok|good|nominal|baseline", re.IGNORECASE)
_FAULTY = re.compile(
    r"(?<!de)fault|anomal|abnormal|outlier|broken|defect|fail|damage|(?<![a-z])(bad|nok)(?![a-z])",
    re.IGNORECASE,
)
_FLAGS = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"})


def normal_classes(classes: Sequence[str], asked: Sequence[str]) -> list[str]:
    """Return the classes that a new model learns: those asked for, or else all of them.

    Labels that seem to tell faults from health are refused without `asked`, since a model that
    learnt the faults would never report them.
    """
    labels = [name for name in classes if name != UNLABELLED]
    if not asked:
        are_flags = {name.casefold() for name in labels} in _FLAGS
        has_health = len(labels) > 1 and any(map(_NORMAL.fullmatch, labels))
        if len(classes) > 1 and (are_flags or has_health or mark_faults(classes)):
            raise InputError(
                f"the labels {listed(labels)} seem to mark faults: name the normal ones with "
                "--normal, even if that is all of them"
            )
        return list(classes)
    for name in asked:
        if not is_among([name], classes)[0]:
            known = f"the labels are {listed(labels)}" if labels else "the data has no labels"
            mend = "" if labels else ": name their column with --label, or leave out --normal"
            raise InputError(f"--normal {name!r} matches no label, and {known}{mend}")
    is_normal = is_among(classes, [*asked, UNLABELLED])
    return [name for name, is_kept in zip(classes, is_normal, strict=True) if is_kept]


def mark_faults(names: Sequence[str]) -> bool:
    """Say whether some of these names, but not all, speak of a fault."""
    return len({bool(_FAULTY.search(name)) for name in {*names}}) > 1


def is_among(classes: Sequence[str], names: Collection[str]) -> np.ndarray:
    """Return a mask of the classes that these names mean. "0.0" means "0", and case is ignored."""
    wanted = {name_of(name).casefold() for name in names}
    return np.array([name_of(name).casefold() in wanted for name in classes], bool)


def are_faults(classes: Sequence[str], normal: Sequence[str], is_named: bool) -> np.ndarray:
    """Return a mask of the classes in some data that are faults, for a trained model.

    `normal` is what the user has just named, or else what the model learnt. If it learnt from no
    labels, those that plainly mean health are normal, and so is 0 beside 1.
    """
    if is_named:
        return ~is_among(classes, normal_classes(classes, normal))
    if list(normal) == [UNLABELLED] != list(classes):
        normal = [name for name in classes if _NORMAL.fullmatch(name)]
        if {name.casefold() for name in classes} <= {"0", "1", "false", "true", UNLABELLED}:
            normal = ["0", "false"]
        if not normal:
            raise InputError(
                f"the model learnt from no labels: say which of {listed(classes)} are normal, with "
                "--normal"
            )
    return ~is_among(classes, [*normal, UNLABELLED])
