"""Draw the report's pictures, each with a panel for every data set and model."""

import math
import warnings
from typing import Any, NamedTuple

from boldsam._core.pictures import encoded
from boldsam._core.text import printable
from boldsam.grids._tables import heading, scale_of

_MARKERS = "os^DvP*X"
_ERROR, _ACCURACY = "Test error (%)", "Test accuracy (%)"
# A picture's file: the report's key that it shows, its caption, and the look of its axes.
_KINDS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "corruptions.png": (
        "severities",
        "Error against the severity of corruption, where 0 is clean",
        {"xlabel": "Severity", "ylabel": _ERROR, "xticks": range(6)},
    ),
    "chosen-flips.png": (
        "chosen_flips",
        "Accuracy as an attack flips bits",
        {"xlabel": "Bits that the attack has flipped", "ylabel": _ACCURACY, "xscale": "log"},
    ),
    "random-flips.png": (
        "random_flips",
        "Accuracy as bits flip at random",
        {"xlabel": "Each bit's chance to flip", "ylabel": _ACCURACY, "xscale": "log"},
    ),
    "sharpness.png": (
        "sharpness",
        "Sharpness on training data: a lower bound, from the greedy search",
        {"xlabel": "Bits flipped, k", "ylabel": "$B_k$ (nats)", "xscale": "log"},
    ),
    "cost.png": (
        "seconds",
        "Error against the cost of training",
        {"xlabel": "Minutes of training", "ylabel": _ERROR},
    ),
}
FILES = tuple(_KINDS)


class Picture(NamedTuple):
    file: str
    caption: str
    png: bytes


def _plain(text: str) -> str:
    """Make a user's text safe as a Matplotlib label: printable, short, and with $ escaped."""
    text = printable(text)
    return (text if len(text) < 60 else f"{text[:58]}…").replace("$", r"\$")


def _curve(axes: Any, points: list[dict[str, Any]], scale: float, style: dict[str, Any]) -> None:
    x = [point["at"] for point in points]
    mean, least, most = ([scale * p[key] for p in points] for key in ("mean", "least", "most"))
    axes.plot(x, mean, markersize=4, markevery=max(1, len(x) // 7), **style)
    axes.fill_between(x, least, most, color=style["color"], alpha=0.15, linewidth=0)


def _cost(axes: Any, method: dict[str, Any], style: dict[str, Any]) -> None:
    mean, values = 100 * method["error"]["mean"], [100 * v for v in method["error"]["values"]]
    reach = [[max(0, mean - min(values))], [max(0, max(values) - mean)]]
    axes.errorbar(method["seconds"]["mean"] / 60, mean, reach, capsize=3, **style)


def _panel(axes: Any, group: Any, key: str, look: dict[str, Any], styles: dict[str, Any]) -> None:
    for method in (method for method in group["methods"] if method[key]):
        if key == "seconds":
            _cost(axes, method, styles[method["name"]])
        elif points := [p for p in method[key] if p["at"] or look.get("xscale") != "log"]:
            _curve(axes, points, 1 if key == "sharpness" else 100, styles[method["name"]])
    axes.set(**look)
    if key == "sharpness":
        axes.set_yscale("log", nonpositive="mask")  # Otherwise a zero draws a line to the floor.
    if key == "seconds":
        axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
    axes.set_title(f"{_plain(heading(group))}\n{scale_of(group)}", fontsize="medium")
    axes.grid(alpha=0.3)


def draw_pictures(summary: dict[str, Any]) -> list[Picture]:
    names = dict.fromkeys(m["name"] for group in summary["groups"] for m in group["methods"])
    styles = {
        name: {"color": f"C{at % 10}", "marker": _MARKERS[at % len(_MARKERS)]}
        for at, name in enumerate(names)
    }
    pictures = []
    for file, (key, caption, look) in _KINDS.items():
        if groups := [g for g in summary["groups"] if any(m[key] for m in g["methods"])]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Glyphs that the font lacks, and empty log axes.
                png = _draw(groups, key, look, styles)
            pictures.append(Picture(file, f"{caption}. Shading and bars span the seeds.", png))
    return pictures


def _draw(groups: list[Any], key: str, look: dict[str, Any], styles: dict[str, Any]) -> bytes:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    columns = 2 if len(groups) == 4 else min(3, len(groups))
    rows = math.ceil(len(groups) / columns)
    drawn = {method["name"] for group in groups for method in group["methods"] if method[key]}
    shown = [name for name in styles if name in drawn]
    labels = list(map(_plain, shown))
    width = max(6, 4.6 * columns)
    entry_width = 0.7 + 0.09 * max(map(len, labels))  # In inches, with its line and marker.
    across = max(1, int(width / entry_width))
    height = 3.4 * rows + 0.45 + 0.22 * math.ceil(len(shown) / across)
    figure = Figure((width, height), layout="constrained")
    for number, group in enumerate(groups, 1):
        _panel(figure.add_subplot(rows, columns, number), group, key, look, styles)
    lines = [Line2D([], [], **styles[name]) for name in shown]
    figure.legend(lines, labels, loc="outside lower center", ncols=across, frameon=False)
    return encoded(figure)
