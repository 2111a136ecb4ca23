"""A run's metrics as a picture."""

import time
import warnings

from boldsam._core.files import FileInUse, write_atomically
from boldsam._core.pictures import encoded
from boldsam.store import PLOT, History, RunFolder
from boldsam.tasks import Scores
from boldsam.training.curves import draw_panel, panels_of

_SECONDS_BETWEEN_PLOTS = 30


def draw_history(history: History) -> bytes:
    """Draw the metrics by epoch as a PNG, with a panel for each thing that the run measured."""
    from matplotlib.figure import Figure

    panels = panels_of(history)
    figure = Figure((3.4 * max(len(panels), 1), 3), layout="constrained")
    for number, (title, lines) in enumerate(panels.items(), 1):
        draw_panel(figure.add_subplot(1, len(panels), number), history, title, lines)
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
