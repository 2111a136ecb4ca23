"""Telling normal examples from faults by their labels, for a model that learns the normal ones."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePath

import numpy as np

from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.sources.cells import name_of, tidy

UNLABELLED = "unlabelled"  # The class of examples that have no label. They count as normal.

_FAULTS = "(?<!de)fault|anomal|abnormal|outlier|broken|defect|fail|damage"
_NORMAL = re.compile(
    rf"(?<![a-z])(normal|healthy|ok|good|nominal|baseline|(no|non|un)[-_ ]?({_FAULTS})[a-z]*"
    rf"|({_FAULTS})[a-z]*[-_ ]?free)(?![a-z])",
    re.IGNORECASE,
)
_FAULTY = re.compile(
    rf"[a-z]*({_FAULTS})[a-z]*"
    r"|(?<![a-z])(bad|nok|unhealthy|no[tn][-_ ]?(ok|normal|good|healthy))(?![a-z])",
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
        has_health |= len({bool(_telling_word(name)) for name in labels}) > 1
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


def _telling_word(name: str) -> str:
    """Return the first word in a name that speaks of health or of a fault, or "" if none does."""
    found = filter(None, (words.search(name) for words in (_NORMAL, _FAULTY)))
    first = min(found, key=re.Match.start, default=None)
    return first[0].lower() if first else ""


def speaks_of_fault(name: str) -> bool:
    return bool(word := _telling_word(name)) and not _NORMAL.fullmatch(word)


def mark_faults(names: Sequence[str]) -> bool:
    """Say whether some of these names, but not all, speak of a fault."""
    return len({*map(speaks_of_fault, names)}) > 1


def labels_of_files(paths: Sequence[PurePath], normal: Sequence[str]) -> list[str]:
    """Return the label of each recording, given its path below the folder of its part.

    That is its first folder. A file in no folder has none, unless `normal` names such a file. Where
    the further names tell health from faults within one label, as in pump/normal and pump/abnormal,
    they are the labels.
    """
    stems = [tidy(path.stem) for path in paths if len(path.parts) == 1]
    are_named = is_among(stems, normal).any()
    labels, words, senses = [], [], dict[str, set[tuple[bool, bool]]]()
    for path in paths:
        first, *further = path.with_suffix("").parts
        labels.append(label := tidy(first) if further or are_named else UNLABELLED)
        words.append(word := _telling_word("/".join(further or [first])))
        senses.setdefault(label, set()).add((bool(word), speaks_of_fault(word)))

    def told(path: PurePath, label: str, word: str) -> str:
        if len(senses[label]) == 1 or _telling_word(label):
            return label
        unnumbered = tidy(path.stem.rstrip("0123456789-_ .") or path.stem)
        return word or (unnumbered if label == UNLABELLED else label)

    return list(map(told, paths, labels, words))


def is_among(classes: Sequence[str], names: Collection[str]) -> np.ndarray:
    """Return a mask of the classes that these names mean. "0.0" means "0", and case is ignored."""
    wanted = {name_of(name).casefold() for name in names}
    return np.array([name_of(name).casefold() in wanted for name in classes], bool)


def are_faults(classes: Sequence[str], normal: Sequence[str], is_named: bool) -> np.ndarray:
    """Return a mask of the classes in some data that are faults, for a trained model.

    `normal` is what the user has just named, or else what the model learnt. If it learnt none of
    these labels, those that plainly mean health are normal, and so is 0 beside 1.
    """
    if is_named:
        return ~is_among(classes, normal_classes(classes, normal))
    labels = [name for name in classes if name != UNLABELLED]
    if labels and not is_among(labels, normal).any():
        plain = [name for name in labels if _NORMAL.fullmatch(name)]
        has_labels = list(normal) != [UNLABELLED]
        is_flag = {name.casefold() for name in labels} <= {"0", "1", "false", "true"}
        if is_flag and (len(labels) == 2 or not has_labels):
            plain = ["0", "false"]
        if not (plain or has_labels):
            raise InputError(
                f"the model learnt from no labels: say which of {listed(classes)} are normal, with "
                "--normal"
            )
        normal = plain
    return ~is_among(classes, [*normal, UNLABELLED])
