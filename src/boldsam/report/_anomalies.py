"""The view of an anomaly model: its misses against its false alarms, and the worst of each."""

from typing import Any

import numpy as np
from markupsafe import Markup

from boldsam.engine.model import PackedModel
from boldsam.evaluation import Inspection
from boldsam.report._advice import doubled
from boldsam.report._cards import Cards
from boldsam.report._examples import add_groups, add_suspects
from boldsam.report._intervals import share_interval, wilson
from boldsam.report._threshold import Step, slider_of
from boldsam.report.case import Advice, Case, Tile, View

_WORST_SHOWN = 12
_MANY_MISSED = 0.05


def view_of(case: Case, cards: Cards) -> View:
    found, scores = case.inspection, case.scores
    assert scores is not None
    faults, view, said = scores["faults"], View(""), []
    sides = [
        ("missed", True, faults, "misses {:.1%} of {:,} faults", "of the faults missed"),
        (
            "false_alarms",
            False,
            scores["examples"] - faults,
            "raises a false alarm on {:.1%} of {:,} normal examples",
            "false alarms",
        ),
    ]
    for key, is_fault, count, words, caption in (side for side in sides if side[2]):
        low, high = _interval(found, is_fault) if found else wilson(scores[key], count)
        said.append(words.format(scores[key], count))
        view.tiles.append(
            Tile(f"{scores[key]:.1%}", f"{caption}; 95% interval {low:.1%} to {high:.1%}")
        )
    view.headline = f"The model {', and '.join(said)}."
    if scores["auroc"] is not None:
        view.tiles.append(Tile(f"{scores['auroc']:.3f}", "AUROC, where guessing gets 0.5"))
    view.advice = _advice(case, scores)
    if found:
        _add_threshold(view, case, found, cards)
        _add_labels(view, case, found)

        def wrong(split: str, mask: np.ndarray) -> float:
            return _are_wrong(found)[mask].mean()

        add_groups(view, case, wrong, "Wrong verdicts", "{:.1%}", is_error=True)
        add_suspects(
            view,
            case,
            cards,
            lambda own: f"taken as normal, scores {own.outputs[0]:.4g}",
            ["train"],
        )
    return view


def _are_wrong(found: Inspection) -> np.ndarray:
    return found.prediction("test").anomalous != (found.parts["test"].labels > 0)


def _interval(found: Inspection, is_fault: bool) -> tuple[float, float]:
    own = ((test := found.parts["test"]).labels > 0) == is_fault
    return share_interval(_are_wrong(found)[own], None if test.groups is None else test.groups[own])


def _in_words(step: Step) -> str:
    parts = [] if step.missed is None else [f"{step.missed:.1%} of the faults are missed"]
    if step.false_alarms is not None:
        parts.append(f"{step.false_alarms:.1f}% of the normal examples raise an alarm")
    return f"At {step.threshold:.4g}, {', and '.join(parts)}."


def _add_threshold(view: View, case: Case, found: Inspection, cards: Cards) -> None:
    test, verdicts, task = found.parts["test"], found.prediction("test"), case.task
    steps = [
        Step(own["threshold"], own["missed"], own["false_alarms"] and 100 * own["false_alarms"])
        for own in task.details(verdicts, test.labels, case.classes)["curve"]
    ]
    stored = task.scores(verdicts, test.labels)["threshold"]
    order = np.argsort(verdicts.scores, kind="stable")
    is_fault, most = test.labels[order] > 0, _WORST_SHOWN * case.shows_examples
    alarms, misses = order[~is_fault][::-1][:most], order[is_fault][:most]
    packed = case.graph and PackedModel(case.graph, None, 1)

    def shown(rows: np.ndarray) -> list[Markup]:
        causes: Any = [[]] * len(rows)
        if packed and len(rows):
            causes = packed.verdicts(
                found.subject.preprocessing.as_stored(test.inputs[rows])
            ).causes
        return [
            # A score must exceed the threshold, and the page asks whether a card's reaches it.
            cards.of(
                test, at, f"score {score:.4g}", *_blamed(own), score=np.nextafter(score, -np.inf)
            )
            for at, score, own in zip(rows, verdicts.scores[rows], causes, strict=True)
        ]

    view.sections["threshold"] = "Misses and false alarms"
    view.context["threshold"] = slider_of(steps, stored, "(%)", _in_words) | {
        "alarms": shown(alarms),
        "misses": shown(misses),
        "alarms_title": "The normal examples that score highest",
        "misses_title": "The faults that score lowest",
    }


def _blamed(causes: list[dict[str, Any]]) -> list[str]:
    return [f"{cause['share']:.0%} of it from {cause['name']}" for cause in causes[:1]]


def _add_labels(view: View, case: Case, found: Inspection) -> None:
    """Add the share of wrong verdicts for each of the data's classes, such as a kind of fault."""
    scored, test, wrong = found.subject.scored, found.parts["test"], _are_wrong(found)
    if (labels := scored.examples.labels).dtype.kind == "f" or len(np.unique(labels)) < 2:
        return
    masks = {scored.classes[label]: labels == label for label in np.unique(labels).tolist()}
    rows = [
        (name, bool(test.labels[own][0]), int(own.sum()), float(wrong[own].mean()))
        for name, own in masks.items()
    ]
    view.sections["labels"] = "Classes"
    view.context["labels"] = rows = sorted(rows, key=lambda row: -row[3])
    rate = case.graph.alarm.rate if case.graph and case.graph.alarm else 0
    for name, is_fault, count, share in rows:
        if not is_fault and wilson(share, count)[0] > 2 * rate:
            reason = f"{share:.1%} of its test examples raise an alarm."
            view.advice.append(Advice(f"Record more of {name!r}", reason))
            return


def _advice(case: Case, scores: dict[str, Any]) -> list[Advice]:
    advice, rate = [], case.graph.alarm.rate if case.graph and case.graph.alarm else None
    normals = scores["examples"] - scores["faults"]
    if not scores["faults"]:
        reason = "The test data has none, so nothing shows that the model would notice one."
        advice.append(Advice("Record or stage a few faults", reason))
    if rate and normals and wilson(scores["false_alarms"], normals)[0] > rate:
        reason = (
            f"The threshold was set for {rate:.1%} false alarms, and the test has "
            f"{scores['false_alarms']:.1%}. So it holds normal states that training lacked."
        )
        advice.append(Advice("Train on more normal data, from more conditions", reason))
    if (scores["missed"] or 0) > _MANY_MISSED:
        reason = (
            f"{scores['missed']:.1%} of the faults are missed. The curve shows what that costs."
        )
        flags = f"--false-alarms {min(50, 200 * rate):g}%" if rate else ""
        advice.append(Advice("Allow more false alarms", reason, flags))
        if budget := case.run and case.run.recipe.budget:
            reason = "More bytes describe the normal examples more closely."
            advice.append(Advice("Allow a larger budget", reason, doubled(budget)))
    return advice
