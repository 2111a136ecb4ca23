"""Choosing and drawing the curves of a run's metrics, for its plot and for its report."""

from typing import Any

from boldsam.store import History
from boldsam.tasks import task_of_scores

Lines = dict[str, str | None]  # The legend of each metric.

_PANELS: dict[str, Lines] = {
    "Bits flipped a step": {"flips": None},
    "Batch sharpness (a lower bound)": {"sharpness": None},
    "Signs that SAM's probe flips": {"probe_flips": "counted", "expected_flips": "Eq. 29"},
}


def _is_measured(history: History, key: str) -> bool:
    return any(epoch.get(key) for epoch in history)


def panels_of(history: History) -> dict[str, Lines]:
    """Return the title and the lines of a panel for each thing that the run measured."""
    panels = task_of_scores(history[0] if history else {}, "validation_").panels | _PANELS
    panels = {t: own for t, own in panels.items() if any(_is_measured(history, k) for k in own)}
    if len({epoch["k"] for epoch in history}) > 1:
        panels["Radius k (bits)"] = {"k": None}
    return panels


def draw_panel(axes: Any, history: History, title: str, lines: Lines) -> None:
    from matplotlib.ticker import MaxNLocator

    for key in (key for key in lines if _is_measured(history, key)):
        points = [(e["epoch"], e[key]) for e in history if e.get(key) is not None]
        axes.plot(*zip(*points, strict=True), ".-", label=lines[key])
    axes.set(title=title, xlabel="Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    if len(lines) > 1:
        axes.legend()
