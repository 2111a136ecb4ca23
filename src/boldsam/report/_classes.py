"""The view of a classifier: its accuracy, its confusions with their examples, and its classes."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from markupsafe import Markup

from boldsam.evaluation import Inspection, Suspect
from boldsam.evaluation.confusion import Confusion, class_name
from boldsam.report._advice import fit_advice, interval_line
from boldsam.report._cards import Cards
from boldsam.report._examples import add_groups, add_suspects
from boldsam.report._intervals import share_interval, wilson
from boldsam.report.case import Advice, Case, Tile, View

_MOST_CLASSES, _MOST_IN_CELL, _CONFUSIONS_LISTED = 100, 24, 5
_RIGHT_WEIGHT = 6  # A cell of right answers gets the room of one with so many errors.
_NOTABLE_GAP, _WIDE_INTERVAL = 0.05, 0.1

Pair = tuple[int, int]


def view_of(case: Case, cards: Cards, advises: bool = True) -> View:
    """Return the view. Unless it `advises`, its only advice is to check the suspect labels."""
    found, scores = case.inspection, case.scores
    assert scores is not None
    accuracy, count = scores["accuracy"], scores["examples"]
    if found:
        test = found.parts["test"]
        confusion = Confusion(
            case.classes, case.task.confusions(found.prediction("test"), test.labels)
        )
        low, high = share_interval(_are_right(found, "test"), test.groups)
    else:
        confusion = Confusion(case.classes, case.run.metrics.confusions if case.run else ())
        low, high = wilson(accuracy, count)
    view = View(f"The model gets {accuracy:.1%} of {count:,} test examples right.")
    view.tiles = [
        Tile(f"{accuracy:.1%}", "accuracy"),
        Tile(f"{low:.1%} to {high:.1%}", "95% interval"),
    ]
    view.lines = [interval_line(case, "accuracy")]
    trained = Counter(() if (labels := case.trained_labels) is None else labels.tolist())
    if confusion.totals:
        commonest = (trained or confusion.totals).most_common(1)[0][0]
        guessing = confusion.totals[commonest] / count
        caption = f"by always guessing the commonest class, {confusion.name(commonest)!r}"
        view.tiles.append(Tile(f"{guessing:.1%}", caption))
        view.lines = [" ".join(confusion.in_words()), *view.lines]
        view.sections |= {"confusions": "Confusions", "classes": "Classes"}
        view.context["classes"] = _class_rows(confusion, trained)
        if low <= guessing and accuracy < 1:
            reason = (
                f"The interval reaches down to {low:.1%}, and guessing gets {guessing:.1%}. See "
                "that the examples show what tells the classes apart, and that the labels fit them."
            )
            view.advice.append(Advice("Find out whether it has learnt anything", reason))
    view.advice += fit_advice(case, lambda own: 1 - own, "accuracy", "{:.1%}")
    view.advice += _class_advice(confusion, trained, accuracy)
    view.lines += _unknown_lines(case, scores)
    if found:
        _add_groups(view, case, found)
    if not advises:
        view.advice = []
    add_suspects(view, case, cards, lambda suspect: _doubt(case, suspect))
    if confusion.totals:
        view.context["matrix"] = _matrix(case, confusion, cards)
    if advises and high - low > _WIDE_INTERVAL:
        reason = (
            f"The interval is {100 * (high - low):.0f} points wide, so a smaller gain cannot be "
            "told from chance. Four times as many examples, or groups, would about halve it."
        )
        view.advice.append(Advice("Get more test data", reason))
    return view


def _unknown_lines(case: Case, scores: dict[str, Any]) -> list[str]:
    if "unknown" not in scores:
        return []
    line = (
        f'It answers "unknown" for {scores["unknown"]:.1%} of the test examples. On this page, '
        "those count with their likeliest class."
    )
    if case.inspection and (unseen := (subject := case.inspection.subject).unseen):
        turned = subject.predict(unseen.inputs).unknown.mean()
        line += (
            f" It turns away {turned:.1%} of the {len(unseen):,} examples of classes that it lacks."
        )
    return [line]


def _are_right(found: Inspection, split: str) -> np.ndarray:
    return found.outputs(split).argmax(axis=1) == found.parts[split].labels


def _add_groups(view: View, case: Case, found: Inspection) -> None:
    right = {own: _are_right(found, own) for own in found.parts if own in ("test", "validation")}
    groups = add_groups(
        view, case, lambda own, mask: right[own][mask].mean(), "Accuracy", "{:.1%}", is_error=False
    )
    overall = np.concatenate([*right.values()]).mean()
    if weak := next(
        (g for g in groups if wilson(g.score, g.examples)[1] < overall - _NOTABLE_GAP), None
    ):
        reason = (
            f"The model gets {weak.score:.1%} of that group's {weak.examples:,} examples right, "
            f"and {overall:.1%} of all that it was not trained on."
        )
        view.advice.append(Advice(f"Train on more groups like {weak.name!r}", reason))


def _doubt(case: Case, suspect: Suspect) -> str:
    """Name the likeliest class beside the label, which the final model may have memorised."""
    label, others = int(suspect.example.labels[0]), suspect.outputs.copy()
    others[label] = -np.inf
    rival = class_name(case.classes, int(others.argmax()))
    return f"labelled {case.classes[label]!r}, looks like {rival!r}"


def _class_rows(confusion: Confusion, trained: Counter[int]) -> dict[str, Any]:
    answered: Counter[int] = Counter()
    for (_, answer), count in confusion.counts.items():
        answered[answer] += count
    rivals = dict(reversed(confusion.errors))
    rows = [
        {
            "name": confusion.name(label),
            "trained": trained[label] if trained else None,
            "tested": confusion.totals[label],
            "recall": confusion.recall(label),
            "precision": confusion.counts[label, label] / answered[label]
            if answered[label]
            else None,
            "rival": confusion.name(rivals[label]) if label in rivals else "",
        }
        for label in confusion.weakest
    ]
    untested = [confusion.name(label) for label in sorted(trained.keys() - confusion.totals.keys())]
    return {"rows": rows, "untested": untested}


def _class_advice(confusion: Confusion, trained: Counter[int], accuracy: float) -> list[Advice]:
    if not confusion.errors or confusion.recall(weak := confusion.weakest[0]) >= accuracy:
        return []
    rival = confusion.name(next(answer for label, answer in confusion.errors if label == weak))
    reason = (
        f"{confusion.recall(weak):.1%} of its test examples are right, against {accuracy:.1%} of "
        f"all. Most useful are examples that set it apart from {rival!r}."
    )
    if not trained:
        return [Advice(f"Add examples of {confusion.name(weak)!r}", reason)]
    most = max(trained.values())
    is_rare = 0 < 2 * trained[weak] < most
    reason += f" It has {trained[weak]:,} training examples"
    reason += (
        f", and the largest class {most:,}. Until then, show all equally often." if is_rare else "."
    )
    return [Advice(f"Add examples of {confusion.name(weak)!r}", reason, "--balance" * is_rare)]


def _matrix(case: Case, confusion: Confusion, cards: Cards) -> dict[str, Any]:
    """Lay out the matrix. Of very many classes, it holds those of the commonest confusions."""
    every = sorted({*range(len(case.classes)), *(answer for _, answer in confusion.counts)})
    ranked = dict.fromkeys([*(own for pair in confusion.errors for own in pair), *every])
    places = {own: at for at, own in enumerate(sorted(list(ranked)[:_MOST_CLASSES]))}
    worst = confusion.counts[confusion.errors[0]] if confusion.errors else 1

    def cell(label: int, answer: int) -> tuple[int, str]:
        """Return a cell's count and its CSS class: a shade of right, or of wrong."""
        count, is_right = confusion.counts[label, answer], label == answer
        share = count / (confusion.totals[label] if is_right else worst) if count else 0
        return count, f"{'r' if is_right else 'w'}{min(4, int(5 * share))}"

    pairs = [pair for pair in confusion.counts if pair[0] in places and pair[1] in places]
    shown = _cell_cards(case, confusion, pairs, cards)
    return {
        "names": [confusion.name(own) for own in places],
        "rows": [[cell(label, answer) for answer in places] for label in places],
        "cards": {
            f"{places[label]}-{places[answer]}": own for (label, answer), own in shown.items()
        },
        "commonest": [
            (
                f"{places[a]}-{places[b]}",
                confusion.name(a),
                confusion.name(b),
                confusion.counts[a, b],
            )
            for a, b in confusion.errors[:_CONFUSIONS_LISTED]
        ],
        "left_out": len(every) - len(places),
    }


def _cell_cards(
    case: Case, confusion: Confusion, pairs: list[Pair], cards: Cards
) -> dict[Pair, list[Markup]]:
    """Give the cells their examples, surest first. The larger cells get more of the page's room."""
    if case.inspection is None or not case.shows_examples:
        return {}
    test, logs = case.inspection.parts["test"], case.inspection.outputs("test")
    answers, confidence = logs.argmax(axis=1).tolist(), np.exp(logs.max(axis=1))
    members: dict[Pair, list[int]] = {pair: [] for pair in pairs}
    for at in np.argsort(-confidence, kind="stable").tolist():
        members.get((int(test.labels[at]), answers[at]), []).append(at)
    queue = []
    for pair, rows in members.items():
        weight = min(len(rows), _RIGHT_WEIGHT) if pair[0] == pair[1] else len(rows)
        queue += [
            ((rank + 0.5) / weight**0.5, pair, at) for rank, at in enumerate(rows[:_MOST_IN_CELL])
        ]
    shown = defaultdict(list)
    for _, pair, at in sorted(queue):
        if cards.room > 0:
            shown[pair].append(cards.of(test, at, f"{confidence[at]:.0%} sure"))
    return shown
