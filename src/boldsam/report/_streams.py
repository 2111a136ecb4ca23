"""The view of a model that listens: the words that it misses, and its false alarms."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from boldsam.engine.events.scoring import Heard
from boldsam.inputs.sound.recordings import samples_of
from boldsam.report import _classes
from boldsam.report._advice import doubled
from boldsam.report._cards import Cards
from boldsam.report._intervals import count_interval, wilson
from boldsam.report._threshold import Step, slider_of
from boldsam.report.case import Advice, Case, Tile, View

_WORST_SHOWN, _MANY_MISSED = 12, 0.05
_AROUND, _LONGEST_WORD = 0.5, 5  # Seconds.


def view_of(case: Case, cards: Cards) -> View:
    scores = case.heard.scores() if case.heard else _stored_scores(case)
    if scores is None:
        return _classes.view_of(case, cards) if case.scores else View(Case.NO_SCORE)
    words, hours, rate = scores["words"], scores["hours"], scores["false_per_hour"]
    misses = f"misses {scores['missed']:.1%} of {words:,} words, and " if words else ""
    view = View(f"The model {misses}raises {rate:,.2f} false alarms an hour.")
    if words:
        low, high = wilson(scores["missed"], words)
        caption = f"of the words missed; 95% interval {low:.1%} to {high:.1%}"
        view.tiles.append(Tile(f"{scores['missed']:.1%}", caption))
    count = round(rate * hours)
    low, high = (end / hours for end in count_interval(count))
    view.tiles += [
        Tile(f"{rate:,.2f}", f"false alarms an hour; 95% interval {low:,.2f} to {high:,.2f}"),
        Tile(f"{count:,}", f"false alarms in {60 * hours:,.1f} minutes of test sound"),
    ]
    if not case.is_of_recordings:
        view.lines.append(
            "The false alarms were counted in the part of the background that was kept for the "
            "test, and each test clip was laid into that. To test a real stream, give a labelled "
            "recording as --data."
        )
    steps = _steps(scores)
    view.sections["threshold"] = "Misses and false alarms"
    view.context["threshold"] = slider_of(steps, scores["threshold"], "an hour", _in_words) | {
        "alarms": _false_alarms(case, case.heard, cards)
        if case.heard and case.shows_examples
        else [],
        "misses": _misses(case, case.heard, cards) if case.heard and case.shows_examples else [],
        "alarms_title": "The other sounds that score highest",
        "misses_title": "The words that score lowest",
    }
    view.advice = _advice(case, scores, low)
    if case.scores and not case.is_of_recordings:
        clips = _classes.view_of(case, cards, advises=False)
        view.sections |= {key: f"{title} (clips)" for key, title in clips.sections.items()}
        view.context |= clips.context
        view.advice += clips.advice
    return view


def _stored_scores(case: Case) -> dict[str, Any] | None:
    if not (case.run and case.run.metrics.events and case.run.metrics.test):
        return None
    if case.inspection and case.inspection.subject.own_data is None:
        return None  # They are of other data than this page.
    return case.run.metrics.test | {"curve": case.run.metrics.events.curve}


def _steps(scores: dict[str, Any]) -> list[Step]:
    """Return the curve, down to where events start to run together, and so more are missed."""
    steps = [
        Step(own["threshold"], own["missed"], own["false_per_hour"]) for own in scores["curve"]
    ]
    last = min(steps, key=lambda step: (step.missed or 0, -(step.false_alarms or 0)))
    return [step for step in steps if step.threshold >= min(last.threshold, scores["threshold"])]


def _in_words(step: Step) -> str:
    missed = "" if step.missed is None else f"{step.missed:.1%} of the words are missed, and "
    return (
        f"At {step.threshold:.2f}, {missed}there are {step.false_alarms:,.2f} false alarms an hour."
    )


def _false_alarms(case: Case, heard: Heard, cards: Cards) -> list[Markup]:
    own: Any = case.graph and case.graph.preprocessing
    events, window = heard.candidates(_WORST_SHOWN), own.samples / own.rate
    spans = [(event["time"] - window, event["time"]) for event in events]
    return _excerpts(case, heard, cards, events, spans, "taken for {!r}")


def _misses(case: Case, heard: Heard, cards: Cards) -> list[Markup]:
    words = sorted(heard.words(), key=lambda word: word["score"])[:_WORST_SHOWN]
    if case.is_of_recordings:
        spans = [(word["start"], min(word["end"], word["start"] + _LONGEST_WORD)) for word in words]
        return _excerpts(case, heard, cards, words, spans, "{!r}")
    assert case.inspection is not None
    test = case.inspection.parts["test"]
    rows = {str(name): at for at, name in enumerate(() if test.names is None else test.names)}
    return [
        cards.of(
            test,
            rows[word["file"]],
            f"{word['class']!r}, score {word['score']:.2f}",
            score=word["score"],
        )
        for word in words
    ]


def _excerpts(
    case: Case,
    heard: Heard,
    cards: Cards,
    events: Sequence[dict[str, Any]],
    spans: Sequence[tuple[float, float]],
    title: str,
) -> list[Markup]:
    """Make a card of each event's span of time. Each file is gone through once."""
    own: Any = case.graph and case.graph.preprocessing
    ends = np.rint((np.reshape(spans, (-1, 2)) + np.array([-_AROUND, _AROUND])) * own.rate).astype(
        int
    )
    pieces = defaultdict(list)
    for file in {event["file"] for event in events}:
        start, wanted = 0, [at for at, event in enumerate(events) if event["file"] == file]
        for block in samples_of(Path(file), own.rate):
            for at in wanted:
                pieces[at].append(block[slice(*np.maximum(0, ends[at] - start))].copy())
            if (start := start + len(block)) >= ends[wanted].max():
                break
    files = [Path(track.file).absolute() for track in heard.tracks if track.counts_alarms]
    folder, shown = os.path.commonpath([file.parent for file in files]), []
    for at, event in enumerate(events):
        minutes, seconds = divmod(round(max(0, spans[at][0]), 1), 60)
        file = Path(event["file"]).absolute().relative_to(folder).as_posix()
        name, score = f"{file} at {minutes:.0f}:{seconds:04.1f}", event["score"]
        lines = [f"{title.format(event['class'])}, score {score:.2f}"]
        shown.append(cards.showing(own.preview(np.concatenate(pieces[at])), name, lines, score))
    return shown


def _advice(case: Case, scores: dict[str, Any], least_rate: float) -> list[Advice]:
    advice, run = [], case.run
    asked: Any = run and run.recipe.false_alarms
    if asked and least_rate > asked:
        reason = (
            f"The threshold was set for {asked:g} false alarms an hour, and the test has "
            f"{scores['false_per_hour']:,.2f}. Listen to the worst, and add more such sound."
        )
        advice.append(Advice("Add what fools it to the background", reason))
    if asked and run and (events := run.metrics.events) and events.vouched > asked:
        reason = (
            f"The {60 * events.hours:,.1f} minutes that set the threshold can vouch only for "
            f"{events.vouched:,.3g} false alarms an hour, and the aim is {asked:g}."
        )
        advice.append(Advice("Record more background", reason))
    if (scores["missed"] or 0) > _MANY_MISSED:
        worst = case.heard and min(case.heard.words(), key=lambda word: word["score"])["class"]
        reason = (
            f"{scores['missed']:.1%} of the words are missed. Most useful are voices and rooms "
            "like those of the words that score lowest."
        )
        advice.append(Advice(f"Add clips of {repr(worst) if worst else 'the words'}", reason))
        if run and run.recipe.budget:
            reason = "A larger model can set the words further apart from other sounds."
            advice.append(Advice("Allow a larger budget", reason, doubled(run.recipe.budget)))
    return advice
