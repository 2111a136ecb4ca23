"""`boldsam report`."""

from pathlib import Path
from typing import Any

from boldsam.cli._options import DEVICE, MODEL, JsonFlag, RunOrFileArgument, flag, switch
from boldsam.cli._output import print_json


def report(
    run: RunOrFileArgument,
    data: list[str] | None = flag("NAME|PATH", "The data if it has moved, or other. Repeatable."),
    out: Path | None = flag("FILE.html", "By default report.html in the run, or beside the file."),
    no_examples: bool = switch("--no-examples", "Put no examples, nor their names, in the page."),
    label: str | None = flag("COLUMN", "The labels in --data, if named otherwise there."),
    normal: str | None = flag("A,B", "For an anomaly model, the normal labels in --data."),
    model: str | None = MODEL,
    device: str | None = DEVICE,
    threads: int | None = flag("N", "The most CPU threads; one for each core by default."),
    as_json: JsonFlag = False,
) -> None:
    """Write one HTML page that shows where a model fails, and which labels look wrong."""
    from boldsam.runs.reporting import write_report

    options: dict[str, Any] = {
        "label": label,
        "normal": normal,
        "device": device,
        "threads": threads,
    }
    path = write_report(run, out, data or None, model, examples=not no_examples, **options)
    if as_json:
        print_json({"file": str(path), "bytes": path.stat().st_size})
    else:
        print(f"{path}: {path.stat().st_size:,} bytes. Open it in a browser.")
