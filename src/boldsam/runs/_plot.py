"""The picture of a run's metrics."""

import io
from typing import Any

_PANELS: dict[str, dict[str, str | None]] = {
    "Loss (nats)": {"train_loss": "training", "validation_nll": "validation"},
    "Accuracy": {"train_accuracy": "training", "validation_accuracy": "validation"},
    "Bits flipped a step": {"flips": None},
    "Batch sharpness (a lower bound)": {"sharpness": None},
}


def draw_history(history: list[dict[str, Any]]) -> bytes:
    """A PNG with one panel for each thing that the run measured."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    def measured(key: str) -> bool:
        return any(epoch[key] for epoch in history)

    panels = {title: lines for title, lines in _PANELS.items() if any(map(measured, lines))}
    figure = Figure((3.4 * max(len(panels), 1), 3), layout="constrained")
    for number, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number, title=title, xlabel="Epoch")
        for key in filter(measured, lines):
            points = [(epoch["epoch"], epoch[key]) for epoch in history if epoch[key] is not None]
            axes.plot(*zip(*points, strict=True), ".-", label=lines[key])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        if len(lines) > 1:
            axes.legend()
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()
