"""The sections that several tasks share: the score of each group, and the suspect labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from boldsam.evaluation import Suspect
from boldsam.report._cards import Cards
from boldsam.report.case import Advice, Case, View

_MOST_GROUPS, _MOST_SUSPECTS = 50, 50
_SUSPECTS_SHARE = 1 / 3  # Of the page's room.


class Group(NamedTuple):
    name: str
    split: str
    examples: int
    score: float
    is_trained: bool  # Whether the model was trained on other examples of it.


def add_groups(
    view: View,
    case: Case,
    score: Callable[[str, np.ndarray], float],
    title: str,
    form: str,
    *,
    is_error: bool,
) -> list[Group]:
    """Add a table of the test and validation groups, and return them, worst first.

    `score` takes a split and a mask of its examples, and `form` formats the result.
    """
    found, parts = [], case.inspection.parts if case.inspection else {}
    trained = case.trained_groups
    for split in (split for split in ("test", "validation") if split in parts):
        for value, name in case.group_names(parts[split]).items():
            is_own = np.asarray(parts[split].groups) == value
            figures = int(is_own.sum()), score(split, is_own)
            found.append(Group(name, split, *figures, value in (trained or ())))
    found.sort(key=lambda group: group.score, reverse=is_error)
    if not case.shows_examples:
        found = [group._replace(name=f"group {at}") for at, group in enumerate(found, 1)]
    if found:
        view.sections["groups"] = "Groups"
        top = max(group.score for group in found) if is_error else 1
        view.context["groups"] = {
            "rows": [(g, form.format(g.score), g.score / (top or 1)) for g in found[:_MOST_GROUPS]],
            "count": len(found),
            "title": title,
            "are_new": trained is not None and not any(group.is_trained for group in found),
        }
    return found


def add_suspects(
    view: View,
    case: Case,
    cards: Cards,
    doubt: Callable[[Suspect], str],
    splits: Sequence[str] = ("train", "validation", "test"),
) -> None:
    """Add the labels that look wrong. `doubt` gives a label, and what the model says instead.

    A certificate's holdout is left out: its bound needs examples that no choice depended on.
    """
    if (found := case.inspection) is None or found.parts.keys().isdisjoint(splits):
        return
    suspects, shown = found.suspects(_MOST_SUSPECTS, splits), []
    floor = cards.room * (1 - _SUSPECTS_SHARE)
    for suspect in suspects if case.shows_examples else ():
        if cards.room > floor:
            lines = doubt(suspect), f"{suspect.split}, suspicion {suspect.suspicion:.3f}"
            shown.append(cards.of(suspect.example, 0, *lines))
    view.sections["suspects"] = "Suspect labels"
    view.context["suspects"] = {
        "cards": shown,
        "has_any": bool(suspects),
        "lacks_record": "train" in found.parts
        and found.recorded is None
        and not case.task.learns_normal,
    }
    if suspects:
        reason = (
            "A wrong label both misleads training and counts as an error. Go down the suspects "
            "until they stop being wrong, mend or remove those, and train again."
        )
        view.advice.append(Advice("Check the suspect labels", reason))
