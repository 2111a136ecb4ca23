"""`boldsam evaluate`."""

from pathlib import Path
from statistics import fmean
from typing import Any

import boldsam
from boldsam.cli._options import (
    DEVICE,
    MODEL,
    JsonFlag,
    RunOrFileArgument,
    flag,
    numbers_in,
    switch,
)
from boldsam.cli._output import print_json, print_table, score_line

_WIDEST_MATRIX = 20


def evaluate(
    run: RunOrFileArgument,
    data: list[str] | None = flag("NAME|PATH", "Other data than the run's own. Repeatable."),
    label: str | None = flag("COLUMN", "The labels in --data, if named otherwise there."),
    normal: str | None = flag("A,B", "For an anomaly model, the normal labels in --data."),
    model: str | None = MODEL,
    draws: int | None = flag("N", "Average this many of a posterior's draws."),
    ood: str | None = flag(
        "NAME|PATH", "Foreign data: give the AUROC of telling it by uncertainty."
    ),
    sharpness: bool = switch("--sharpness", "Measure the mean sharpness over draws."),
    radius: str | None = flag(
        "R", "The radius of --sharpness: k for binary weights (0.001), ρ for float (0.05)."
    ),
    reliability: Path | None = flag("FILE", "Draw the reliability diagram: .png, .svg or .pdf."),
    predictions: Path | None = flag(
        "FILE.csv", "Write each example's label, answer and suspicion, training ones included."
    ),
    corruptions: bool = switch(
        "--corruptions", "Give the error under 15 corruptions at 5 severities."
    ),
    corruption_source: str | None = flag(
        "NAME|PATH",
        "generated, cifar10-c, cifar100-c, or that release's path. By default CIFAR by name "
        "downloads its release, and for other data they are generated.",
    ),
    bit_flips: bool = switch("--bit-flips", "Give the accuracy under random and chosen flips."),
    restarts: int = flag("N", "Further and more thorough attacks, for --bit-flips.", 0),
    examples: int | None = flag("N", "Test examples for each corruption and count of flips."),
    device: str | None = DEVICE,
    threads: int | None = flag("N", "The most CPU threads; one for each core by default."),
    as_json: JsonFlag = False,
) -> None:
    """Score a run or a packed file on test data."""
    ball = sharpness if radius is None else numbers_in("--radius", [radius])[0]
    score = boldsam.evaluate(
        run,
        data or None,
        model,
        label=label,
        normal=normal or (),
        draws=draws,
        ood=ood,
        sharpness=ball,
        reliability=reliability,
        predictions=predictions,
        corruptions=corruption_source or corruptions,
        bit_flips=bit_flips,
        restarts=restarts,
        examples=examples,
        device=device,
        threads=threads,
    )
    if as_json:
        print_json({**score, "run": str(run)})
        return
    print(f"{run}: {score_line(score)}")
    _print_details(score)
    if reliability:
        print(f"Reliability diagram: {reliability}")
    if predictions:
        print(f"Predictions: {predictions}")
    if "confusion" in score:
        _print_classes(score["recall"], score["confusion"])
    if "false_per_hour" in score:
        _print_curve(score["curve"], score["threshold"])
    if "corruptions" in score:
        _print_corruptions(score["corruptions"])
    if "bit_flips" in score:
        _print_bit_flips(score["bit_flips"])


def _print_curve(curve: list[dict[str, Any]], stored: float) -> None:
    """Print the thresholds that miss fewer words than any above them, and the stored one."""
    rows, fewest = list[list[str]](), 2.0
    for point in curve:
        missed, is_stored = point["missed"] or 0, point["threshold"] == stored
        if missed < fewest or is_stored:
            alarms = f"{point['false_per_hour']:.2f}"
            if missed <= fewest and rows and rows[-1][2:] == [alarms, ""]:
                rows.pop()  # It misses no fewer words, for as many false alarms.
            share = "" if point["missed"] is None else f"{missed:.1%}"
            rows.append([f"{point['threshold']:.2f}", share, alarms, "stored" * is_stored])
        fewest = min(fewest, missed)
    print()
    print_table(["Threshold", "Missed", "False alarms an hour", ""], rows)


def _print_corruptions(found: dict[str, Any]) -> None:
    source = "the released images" if found["source"] == "release" else "generated corruptions"
    print(f"\nError by severity, on {source}, {found['examples']:,} examples each:")
    rows = [
        [*(f"{error:.1%}" for error in (*errors, fmean(errors))), name]
        for name, errors in (found["errors"] | {"mean": found["by_severity"]}).items()
    ]
    print_table([*"12345", "Mean", "Corruption"], rows)


def _print_bit_flips(found: dict[str, Any]) -> None:
    print(f"\nAccuracy on {found['examples']:,} examples, as the {found['bits']:,} bits flip:")
    titles = {"random": "Boolean weights", "random_with_reals": "Real values too"}
    titles = {key: title for key, title in titles.items() if key in found}
    random = [
        [f"{points[0]['rate']:.1%}", *(f"{point['accuracy']:.1%}" for point in points)]
        for points in zip(*map(found.__getitem__, titles), strict=True)
    ]
    print_table(["At random", *titles.values()], random)
    if "chosen" not in found:
        return
    chosen = [[f"{p['flips']:,}", f"{p['accuracy']:.1%}"] for p in found["chosen"]]
    print_table(["Chosen on training data", "Accuracy"], chosen)
    if found["flips_to_halve"] is not None:
        print(f"{found['flips_to_halve']:,} chosen flips halve it. A better attack may need fewer.")
    elif len(chosen) > 1:
        print(f"{chosen[-1][0]} chosen flips did not halve it.")
    else:
        print("The model does no better than guessing, so it was not attacked.")


def _print_classes(recall: dict[str, float | None], confusion: list[list[int]]) -> None:
    """Print the confusion matrix and the recalls, with a row for each true class."""
    shown = len(recall) if len(recall) <= _WIDEST_MATRIX else 0
    rows = [
        [str(at), *map(str, row[:shown]), f"{sum(row):,}", "" if v is None else f"{v:.1%}", name]
        for at, ((name, v), row) in enumerate(zip(recall.items(), confusion, strict=True))
    ]
    print("\nRows are labels, and columns predictions." if shown else "\n--json has the matrix.")
    print_table(["", *map(str, range(shown)), "Examples", "Recall", "Class"], rows)


def _print_details(score: dict[str, Any]) -> None:
    if "brier" in score:
        print(f"Brier score {score['brier']:.3f}")
    if "entropy" in score:
        print(
            "Mean entropy {entropy:.3f} nats: {aleatoric:.3f} aleatoric, {epistemic:.3f} "
            "epistemic".format(**score)
        )
    if "unseen_unknown" in score:
        print(
            "Unknown: {unseen_unknown:.1%} of {unseen_examples:,} of other classes".format(**score)
        )
    if "ood_unknown" in score:
        print(f"Unknown: {score['ood_unknown']:.1%} of the foreign inputs")
    if isinstance(score.get("auroc"), dict):
        parts = (f"{value:.3f} by {name}" for name, value in score["auroc"].items())
        print(f"AUROC for the foreign inputs: {', '.join(parts)}")
    if found := score.get("sharpness"):
        ball = f"k = {found['k']}" if "k" in found else f"ρ = {found['rho']}"
        print(f"Sharpness {found['value']:.4f} at {ball} (a lower bound)")
