"""Draw sharpness curves and reliability diagrams as Matplotlib figures."""

import math
from typing import Any

from boldsam.metrics import Reliability


def draw_sharpness(curves: list[dict[str, Any]]) -> Any:
    """Plot results of `Run.sharpness` in three panels: B_k with its fit, the error, the bounds."""
    from matplotlib.figure import Figure

    figure = Figure((12, 4.2), layout="constrained")
    rises, errors, estimates = figure.subplots(1, 3, sharex=True)
    styles = {"pac_bayes": ("4.1", "-"), "compression": ("D.4", "--"), "dro": ("D.7", ":")}
    for number, curve in enumerate(curves):
        points, fit, colour = curve["points"][1:], curve["fit"], f"C{number}"
        radii = [point["k"] for point in points]
        # Matplotlib would read $...$ as mathematics.
        label = f"{curve['method']}: {curve['run']}".replace("$", r"\$")
        if fit:
            label += f" (σ = {fit['exponent']:.2f})"
            line = [fit["scale"] * k ** fit["exponent"] for k in radii]
            rises.plot(radii, line, ":", color=colour, linewidth=1)
        rises.plot(
            radii, [p["sharpness"] or math.nan for p in points], ".-", color=colour, label=label
        )
        errors.plot(radii, [100 * point["error"] for point in points], ".-", color=colour)
        for name, (theorem, style) in styles.items():
            values = [point["estimates"][name]["value"] for point in points]
            estimates.plot(radii, values, style, color=colour, label=f"Theorem {theorem}")
    kind = "exact" if all(curve["is_exact"] for curve in curves) else "a lower bound"
    rises.set(title=f"Sharpness ({kind}), and its fit", ylabel="$B_k$ (nats)")
    if any(point["sharpness"] for curve in curves for point in curve["points"]):
        rises.set(xscale="log", yscale="log")
    errors.set(title="Training error at the worst bits found", ylabel="Error (%)", ylim=(0, None))
    estimates.set(title="The paper's bounds (estimates only)", ylabel="Bound on the error")
    top = max(1.2, estimates.get_ylim()[1])
    estimates.set_ylim(0, top)
    vacuous = estimates.axhspan(1, top, color="0.92", zorder=0, label="Vacuous")
    estimates.legend(handles=[*estimates.lines[: len(styles)], vacuous], loc="lower right")
    for axes in figure.axes:
        axes.set_xlabel("Bits flipped, k")
        axes.grid(alpha=0.3)
    figure.legend(*rises.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def draw_reliability(bins: Reliability, ece: float) -> Any:
    from matplotlib.figure import Figure

    figure, count = Figure((4.4, 5.6), layout="constrained"), len(bins.examples)
    top, bottom = figure.subplots(2, 1, sharex=True, height_ratios=(3, 1))
    filled = bins.examples > 0
    top.plot([0, 1], [0, 1], ":", color="0.4", label="calibrated")
    top.plot(bins.confidence[filled], bins.accuracy[filled], ".-", label="measured")
    top.set(title=f"Reliability (ECE {ece:.3f})", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1.02))
    top.legend(loc="upper left")
    bottom.bar([(at + 0.5) / count for at in range(count)], bins.examples, 0.9 / count, log=True)
    bottom.set(xlabel="Confidence", ylabel="Examples", ylim=(0.5, None))
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    return figure
