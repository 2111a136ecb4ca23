"""`boldsam evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import boldsam
from boldsam.cli._output import JsonFlag, RunOrFileArgument, numbers_in, print_json, score_line


def evaluate(
    run: RunOrFileArgument,
    data: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="Other data than the run's own.")
    ] = None,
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
        run, data, draws=draws, ood=ood, sharpness=ball, reliability=reliability
    )
    if as_json:
        print_json({**score, "run": str(run)})
        return
    print(f"{run}: {score_line(score)}")
    _print_details(score)
    if reliability:
        print(f"Reliability diagram: {reliability}")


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
