"""The report's pictures, each with a panel for every data set and model."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from boldsam._core.pictures import encoded
from boldsam._core.text import printable
from boldsam.grids._tables import heading, scale_of

_MARKERS = "os^DvP*X"
_Style = Callable[[str], dict[str, Any]]


class Picture(NamedTuple):
    file: str
    caption: str
    png: bytes


def _plain(text: str) -> str:
    """Matplotlib reads $...$ as mathematics."""
    text = printable(text)
    return (text if len(text) < 60 else f"{text[:58]}…").replace("$", r"\$")


def _curves(
    key: str, scale: float, look: dict[str, Any], axes: Any, group: Any, style: _Style
) -> None:
    for method in group["methods"]:
        points = [p for p in method[key] if p["at"] or look.get("xscale") != "log"]
        if points:
            x = [point["at"] for point in points]
            mean, least, most = ([scale * p[k] for p in points] for k in ("mean", "least", "most"))
            own = style(method["name"])
            axes.plot(x, mean, markersize=4, markevery=max(1, len(x) // 7), **own)
            axes.fill_between(x, least, most, color=own["color"], alpha=0.15, linewidth=0)
    axes.set(**look)
    if look.get("yscale") == "log":
        axes.set_yscale("log", nonpositive="mask")  # Otherwise a zero draws a line to the floor.


def _cost(axes: Any, group: Any, style: _Style) -> None:
    for method in (method for method in group["methods"] if method["seconds"]):
        mean, values = 100 * method["error"]["mean"], [100 * v for v in method["error"]["values"]]
        reach = [[max(0, mean - min(values))], [max(0, max(values) - mean)]]
        minutes = method["seconds"]["mean"] / 60
        axes.errorbar(minutes, mean, reach, capsize=3, **style(method["name"]))
    axes.set(xlabel="Minutes of training", ylabel="Test error (%)")
    axes.set_xlim(0, 1.05 * axes.get_xlim()[1])


def _panel(key: str, scale: float, xlabel: str, ylabel: str, **look: Any) -> Callable[..., None]:
    return partial(_curves, key, scale, {"xlabel": xlabel, "ylabel": ylabel, **look})


_ACCURACY = "Test accuracy (%)"
_KINDS = {
    "corruptions.png": (
        "severities",
        "Error against the severity of corruption, where 0 is clean",
        _panel("severities", 100, "Severity", "Test error (%)", xticks=range(6)),
    ),
    "chosen-flips.png": (
        "chosen_flips",
        "Accuracy as an attack flips bits",
        _panel("chosen_flips", 100, "Bits that the attack has flipped", _ACCURACY, xscale="log"),
    ),
    "random-flips.png": (
        "random_flips",
        "Accuracy as bits flip at random",
        _panel("random_flips", 100, "Each bit's chance to flip", _ACCURACY, xscale="log"),
    ),
    "sharpness.png": (
        "sharpness",
        "Sharpness on training data: a lower bound, from the greedy search",
        _panel("sharpness", 1, "Bits flipped, k", "$B_k$ (nats)", xscale="log", yscale="log"),
    ),
    "cost.png": ("seconds", "Error against the cost of training", _cost),
}
FILES = tuple(_KINDS)


def draw_pictures(summary: dict[str, Any]) -> list[Picture]:
    names = list(dict.fromkeys(m["name"] for group in summary["groups"] for m in group["methods"]))
    pictures = []
    for file, (key, caption, draw) in _KINDS.items():
        if groups := [g for g in summary["groups"] if any(m[key] for m in g["methods"])]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Glyphs that the font lacks, and empty log axes.
                png = _draw(groups, key, names, draw)
            pictures.append(Picture(file, f"{caption}. Shading and bars span the seeds.", png))
    return pictures


def _draw(groups: list[Any], key: str, names: list[str], draw: Callable[..., None]) -> bytes:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    def style(name: str) -> dict[str, Any]:
        number = names.index(name)
        return {"color": f"C{number % 10}", "marker": _MARKERS[number % len(_MARKERS)]}

    columns = 2 if len(groups) == 4 else min(3, len(groups))
    rows = math.ceil(len(groups) / columns)
    drawn = {method["name"] for group in groups for method in group["methods"] if method[key]}
    shown = [name for name in names if name in drawn]
    labels = list(map(_plain, shown))
    width = max(6, 4.6 * columns)
    entry_width = 0.7 + 0.09 * max(map(len, labels))  # In inches, with its line and marker.
    across = max(1, int(width / entry_width))
    height = 3.4 * rows + 0.45 + 0.22 * math.ceil(len(shown) / across)
    figure = Figure((width, height), layout="constrained")
    for number, group in enumerate(groups, 1):
        axes = figure.add_subplot(rows, columns, number)
        draw(axes, group, style)
        axes.set_title(f"{_plain(heading(group))}\n{scale_of(group)}", fontsize="medium")
        axes.grid(alpha=0.3)
    figure.legend(
        [Line2D([], [], **style(name)) for name in shown],
        labels,
        loc="outside lower center",
        ncols=across,
        frameon=False,
    )
    return encoded(figure)
