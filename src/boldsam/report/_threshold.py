"""The chart of misses against false alarms, with the places of a threshold that can be dragged."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from boldsam.report._charts import chart_of, new_axes


class Step(NamedTuple):
    """What a threshold does. Without faults there are no misses, and without normals no alarms."""

    threshold: float
    missed: float | None
    false_alarms: float | None


def slider_of(
    steps: Sequence[Step], stored: float, unit: str, in_words: Callable[[Step], str]
) -> dict[str, Any]:
    """Draw the curve. Each of its `stops` has a threshold, a place in the chart and a sentence."""
    steps = sorted(steps, key=lambda step: step.threshold)
    axis = {
        "false_alarms": f"False alarms {unit}",
        "missed": "Missed (%)",
        "threshold": "Threshold",
    }
    known = [key for key in axis if getattr(steps[0], key) is not None]
    across, up = known[:2] if len(known) == 3 else known[1::-1]
    x, y = (np.array([getattr(step, key) for step in steps], float) for key in (across, up))
    y *= 100 if up == "missed" else 1
    at = int(np.abs(np.array([step.threshold for step in steps]) - stored).argmin())
    with new_axes(3.1) as axes:
        axes.plot(x, y, linewidth=2)
        axes.plot(x[at], y[at], "D", color="#1b2430", markersize=5, label="the model's threshold")
        if (x > 0).any() and x.min() >= 0 and x.max() > 30 * (least := x[x > 0].min()):
            axes.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(least)), linscale=0.5)
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=axis[across], ylabel=axis[up])
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        chart = chart_of(axes, f"{axis[up]} against {axis[across].lower()}")
        # The layout is settled only once the chart is drawn.
        places = (axes.transData + axes.figure.transFigure.inverted()).transform(np.c_[x, y])
    stops = [
        [step.threshold, round(left, 4), round(1 - bottom, 4), in_words(step)]
        for step, (left, bottom) in zip(steps, places.tolist(), strict=True)
    ]
    return {"chart": chart, "stops": stops, "stored": at}
