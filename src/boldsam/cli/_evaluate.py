"""`boldsam evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boldsam
from boldsam.cli._output import (
    JsonFlag,
    ModelFlag,
    RunOrFileArgument,
    numbers_in,
    print_json,
    print_table,
    score_line,
)

_WIDEST_MATRIX = 20


def evaluate(
    run: RunOrFileArgument,
    data: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="Other data than the run's own.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Of --data, if it has another name there.")
    ] = None,
    model: ModelFlag = None,
    draws: Annotated[
        int | None, typer.Option(metavar="N", help="Average this many of a posterior's draws.")
    ] = None,
    ood: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|PATH", help="Foreign data: give the AUROC of telling it by uncertainty."
        ),
    ] = None,
    sharpness: Annotated[
        bool, typer.Option("--sharpness", help="Measure the mean sharpness over draws.")
    ] = False,
    radius: Annotated[
        str | None,
        typer.Option(
            metavar="R", help="Of --sharpness: k for binary weights (0.001), ρ for float (0.05)."
        ),
    ] = None,
    reliability: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the reliability diagram: .png, .svg or .pdf."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a run or a packed file on test data."""
    ball = sharpness if radius is None else numbers_in("--radius", [radius])[0]
    score = boldsam.evaluate(
        run, data, model, label=label, draws=draws, ood=ood, sharpness=ball, reliability=reliability
    )
    if as_json:
        print_json({**score, "run": str(run)})
        return
    print(f"{run}: {score_line(score)}")
    _print_details(score)
    if reliability:
        print(f"Reliability diagram: {reliability}")
    _print_classes(score["recall"], score["confusion"])


def _print_classes(recall: dict[str, float | None], confusion: list[list[int]]) -> None:
    """A row for each true class. The counts under a number are of predictions of that class."""
    shown = len(recall) if len(recall) <= _WIDEST_MATRIX else 0
    rows = [
        [str(at), *map(str, row[:shown]), f"{sum(row):,}", "" if v is None else f"{v:.1%}", name]
        for at, ((name, v), row) in enumerate(zip(recall.items(), confusion, strict=True))
    ]
    print("\nRows are labels, and columns predictions." if shown else "\n--json has the matrix.")
    print_table(["", *map(str, range(shown)), "Examples", "Recall", "Class"], rows)


def _print_details(score: dict[str, Any]) -> None:
    print(f"Brier score {score['brier']:.3f}")
    if "entropy" in score:
        print(
            "Mean entropy {entropy:.3f} nats: {aleatoric:.3f} aleatoric, {epistemic:.3f} "
            "epistemic".format(**score)
        )
    if "auroc" in score:
        parts = (f"{value:.3f} by {name}" for name, value in score["auroc"].items())
        print(f"AUROC for the foreign inputs: {', '.join(parts)}")
    if found := score.get("sharpness"):
        ball = f"k = {found['k']}" if "k" in found else f"ρ = {found['rho']}"
        print(f"Sharpness {found['value']:.4f} at {ball} (a lower bound)")
