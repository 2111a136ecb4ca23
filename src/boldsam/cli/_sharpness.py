"""`boldsam sharpness`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boldsam
from boldsam._core.text import printable
from boldsam.cli._options import MODEL, JsonFlag, flag, numbers_in
from boldsam.cli._output import print_json, print_table

_NOTES = """\
Error is measured at the worst bits found. The theorems' columns put it in place of L_adv, so they
are estimates, not certificates; * marks a vacuous one. D.4 is the paper's formula, whose proof does
not hold. `boldsam certify` gives a bound that does."""


def sharpness(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Boolean or STE runs.")],
    k: list[str] | None = flag(
        "K",
        "A count of bits, or a share below 1. Repeatable. By default 1, 3, 10, 30 and so on, "
        "to a hundredth of the bits.",
        name="--k",
    ),
    method: str = flag("NAME", "iterative, greedy, random or exhaustive.", "iterative"),
    examples: int = flag("N", "Measure on at most this many training examples.", 2000),
    delta: float = flag("P", "δ in the paper's bounds.", 0.05),
    data: list[str] | None = flag("NAME|PATH", "The runs' data, if it has moved."),
    out: Path | None = flag(
        "FILE",
        "The plot: .png, .svg or .pdf. By default sharpness.png, in the run's folder if there "
        "is one run.",
    ),
    model: str | None = MODEL,
    as_json: JsonFlag = False,
) -> None:
    """Measure how far flipping the worst k bits raises the loss, and plot that against k."""
    from boldsam._core.pictures import picture_format, write_picture
    from boldsam.evaluation import checked_radii, draw_sharpness
    from boldsam.store import StoredRun

    opened, radii = [boldsam.Run(run) for run in runs], numbers_in("--k", k or []) or None
    out = (out or (opened[0].path if len(runs) == 1 else Path()) / "sharpness.png").expanduser()
    picture_format(out)
    for run in opened:  # Before any long search.
        checked_radii(StoredRun(run), radii)
    options: dict[str, Any] = {"examples": examples, "delta": delta, "data": data, "model": model}
    curves = []
    for run in opened:
        curves.append(run.sharpness(radii, method.lower(), **options))
        if not as_json:
            _print(curves[-1])
    write_picture(out, draw_sharpness(curves))
    if as_json:
        print_json({"runs": curves, "plot": str(out)})
    else:
        print(f"{_NOTES}\nPlot: {out}")


def _row(point: dict[str, Any]) -> list[str]:
    layer, share = max(point["layer_shares"].items(), key=lambda item: item[1])
    return [
        f"{point['k']:,}",
        f"{point['sharpness']:.4f}",
        f"{point['error']:.2%}",
        *(f"{e['value']:.3f}{'*' if e['vacuous'] else ' '}" for e in point["estimates"].values()),
        f"{layer.removesuffix('.weight')} {share:.0%}" if share else "",
    ]


def _print(curve: dict[str, Any]) -> None:
    points, fit, best = curve["points"], curve["fit"], curve["best_radius"]
    print(
        f"{printable(curve['run'])}: {curve['method']}, {curve['bits']:,} bits, loss "
        f"{points[0]['loss']:.4f} on {curve['examples']:,} training examples"
    )
    if curve["posterior"]:
        print("This is the run's one stored model. `evaluate --sharpness` measures its draws.")
    kind = "exact" if curve["is_exact"] else "a lower bound"
    titles = ["k", "B_k", "Error", "Thm 4.1", "Thm D.4", "Thm D.7", "Most bits in"]
    print_table(titles, [_row(point) for point in points])
    print(f"B_k is {kind}, from {curve['search']} search.")
    if fit:
        print(f"Fit: B_k ≈ {fit['scale']:.3g}·k^{fit['exponent']:.2f} (R² {fit['r_squared']:.3f}).")
    end = ", an end of the range, so there is no trade-off" * best["is_endpoint"]
    print(f"Eq. 23 is least at k = {best['k']:,}{end}.")
    if (radius := curve["closed_form_radius"]) is not None:
        note = ", which is a maximum since σ ≤ 1" * (curve["error_fit"]["exponent"] <= 1)
        print(f"Proposition E.2 gives k* = {radius:.3g}{note}.")
    print()
