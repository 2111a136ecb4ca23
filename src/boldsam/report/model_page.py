"""Putting together the page of `boldsam report`."""

from collections.abc import Callable
from typing import Any

from boldsam._core.version import __version__
from boldsam.report import _anomalies, _classes, _numbers, _streams
from boldsam.report._advice import split_lines
from boldsam.report._cards import Cards
from boldsam.report._charts import training_curves
from boldsam.report._device import device_advice, device_of
from boldsam.report.case import Case, View
from boldsam.report.pages import rendered

# By `Task.view`.
VIEWS: dict[str | None, Callable[[Case, Cards], View]] = {
    "anomalies": _anomalies.view_of,
    "classes": _classes.view_of,
    "numbers": _numbers.view_of,
}


def page_of(case: Case) -> bytes:
    cards, run = Cards(case), case.run
    if case.graph and case.graph.events:
        view = _streams.view_of(case, cards)
    elif (scores := case.scores) is None:
        view = View(Case.NO_SCORE)
    elif case.task.view in VIEWS:
        view = VIEWS[case.task.view](case, cards)
    else:
        view = View(f"On {scores['examples']:,} test examples: {case.task.score_line(scores)}.")
    device, sections = device_of(case), view.sections
    curves = training_curves(run.metrics.epochs) if run else []
    # An unfinished run's values are not yet rounded to fit its budget.
    advice = device_advice(device if run and run.is_finished else None) + view.advice
    later: dict[str, tuple[str, Any]] = {
        "device": ("Device", device),
        "curves": ("Training", curves),
    }
    later["advice"] = "What to try next", advice
    return rendered(
        "model.html",
        "model.js",
        case=case,
        view=view,
        lines=[*filter(None, view.lines), *split_lines(case)],
        sections=sections | {name: title for name, (title, own) in later.items() if own},
        legend=cards.legend,
        has_examples=cards.count > 0,
        version=__version__,
        **{name: own for name, (_, own) in later.items()},
        **view.context,
    )
