"""A run's metrics as a picture."""

import time
import warnings

from boldsam._core.files import FileInUse, write_atomically
from boldsam._core.pictures import encoded
from boldsam.store import PLOT, History, RunFolder
from boldsam.tasks import Scores, task_of_scores

_SECONDS_BETWEEN_PLOTS = 30
_PANELS: dict[str, dict[str, str | None]] = {
    "Bits flipped a step": {"flips": None},
    "Batch sharpness (a lower bound)": {"sharpness": None},
    "Signs that SAM's probe flips": {"probe_flips": "counted", "expected_flips": "Eq. 29"},
}


def draw_history(history: History) -> bytes:
    """Draw the metrics by epoch as a PNG, with a panel for each thing that the run measured."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    def measured(key: str) -> bool:
        return any(epoch.get(key) for epoch in history)

    panels = task_of_scores(history[0] if history else {}, "validation_").panels | _PANELS
    panels = {title: lines for title, lines in panels.items() if any(map(measured, lines))}
    if len({epoch["k"] for epoch in history}) > 1:
        panels["Radius k (bits)"] = {"k": None}
    figure = Figure((3.4 * max(len(panels), 1), 3), layout="constrained")
    for number, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number, title=title, xlabel="Epoch")
        for key in filter(measured, lines):
            points = [(e["epoch"], e[key]) for e in history if e.get(key) is not None]
            axes.plot(*zip(*points, strict=True), ".-", label=lines[key])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        if len(lines) > 1:
            axes.legend()
    return encoded(figure)


class Plot:
    """Redraws the run's `metrics.png`, at most every 30 seconds and once more at the end."""

    def __init__(self, folder: RunFolder) -> None:
        self._path, self._drawn = folder.path / PLOT, -float("inf")

    def write(self, history: History, test: Scores | None) -> None:
        if test is not None or time.monotonic() - self._drawn > _SECONDS_BETWEEN_PLOTS:
            try:
                write_atomically(self._path, draw_history(history))
            except FileInUse:
                if test is not None:
                    warnings.warn(
                        f"{self._path} is open elsewhere, so it is out of date", stacklevel=2
                    )
            self._drawn = time.monotonic()
