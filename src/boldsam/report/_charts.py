"""Drawing the charts of a model's report with Matplotlib, each narrow enough for a phone."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from boldsam.report.pages import data_uri
from boldsam.store import History
from boldsam.training.curves import draw_panel, panels_of

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a93a0",
    "axes.titlesize": "medium",
    "axes.titlelocation": "left",
    "font.size": 9,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "svg.hashsalt": "boldsam",
}


class Chart(NamedTuple):
    source: str
    description: str  # For those who cannot see it.


@contextmanager
def new_axes(height: float = 2.7) -> Iterator[Any]:
    with rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        axes = Figure((3.7, height), layout="constrained").subplots()
        axes.grid()
        axes.set_axisbelow(True)
        yield axes


def chart_of(axes: Any, description: str) -> Chart:
    axes.figure.savefig(content := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None})
    return Chart(data_uri("image/svg+xml", content.getvalue()), description)


def training_curves(history: History) -> list[Chart]:
    charts = []
    for title, lines in panels_of(history).items():
        last = [(lines[key], history[-1].get(key)) for key in lines]
        ends = ", ".join(f"{name or ''} {v:.4g}".strip() for name, v in last if v is not None)
        with new_axes() as axes:
            draw_panel(axes, history, title, lines)
            charts.append(chart_of(axes, f"{title}, by epoch. At the end: {ends or 'none'}"))
    return charts


def against_truth(labels: np.ndarray, predicted: np.ndarray, shows_each: bool) -> list[Chart]:
    """Draw predictions against labels, as points or else as counts, and the errors' histogram."""
    with new_axes(3.4) as axes:
        if shows_each:
            alpha = float(np.clip(25 / len(labels) ** 0.5 / 2, 0.08, 0.8))
            axes.scatter(labels, predicted, 12, alpha=alpha, linewidths=0, rasterized=True)
        else:
            axes.hexbin(labels, predicted, gridsize=16, mincnt=1, cmap="Blues", vmin=0)
        axes.axline((labels[0], labels[0]), slope=1, color="#b3261e", linewidth=1, label="exact")
        axes.set(title="Predictions against the truth", xlabel="Label", ylabel="Prediction")
        axes.locator_params(nbins=5)
        axes.legend(loc="upper left")
        points = chart_of(axes, "Each test example's prediction against its label")
    with new_axes(3.4) as axes:
        axes.hist(predicted - labels, int(np.clip(len(labels) ** 0.5, 5, 50)))
        axes.axvline(0, color="#b3261e", linewidth=1)
        axes.set(title="The errors", xlabel="Prediction less label", ylabel="Examples")
        axes.locator_params(nbins=5)
        return [points, chart_of(axes, "A histogram of the errors on the test examples")]
