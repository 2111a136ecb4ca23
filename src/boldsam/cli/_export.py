"""`boldsam export`."""

from pathlib import Path

import boldsam
from boldsam.cli._options import (
    MODEL,
    JsonFlag,
    RunArgument,
    flag,
)
from boldsam.cli._output import print_json


def export(
    run: RunArgument,
    out: Path = flag("FILE", "The file to write, or to replace.", ...),
    format: str | None = flag(
        "NAME", "packed (the default), onnx (the default for FILE.onnx) or qonnx."
    ),
    draws: int | None = flag(
        "N", "From a posterior: 8 by default, or an ensemble's members. 0 is its one model."
    ),
    data: str | None = flag("NAME|PATH", "A posterior's training data, if it has moved."),
    model: str | None = MODEL,
    as_json: JsonFlag = False,
) -> None:
    """Write a run's model as one file, with its class names and preprocessing."""
    path = boldsam.Run(run).export(
        out, format=format and format.lower(), model=model, draws=draws, data=data
    )
    if as_json:
        print_json({"file": str(path), "bytes": path.stat().st_size})
    else:
        print(f"{path}: {path.stat().st_size:,} bytes")
