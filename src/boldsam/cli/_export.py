"""`boldsam export`."""

from pathlib import Path

import boldsam
from boldsam.cli._options import MODEL, JsonFlag, RunOrFileArgument, flag
from boldsam.cli._output import print_json
from boldsam.errors import InputError


def export(
    run: RunOrFileArgument,
    out: Path = flag("FILE", "The file to write, or to replace.", ...),
    format: str | None = flag(
        "NAME",
        "packed, onnx, qonnx, c or arduino. By default that of the file's suffix, or packed.",
    ),
    reals: str | None = flag(
        "TYPE",
        "int8, float16, float32 or protected. By default protected for a run with a fault rate, "
        "int8 for one with a budget, and else exact.",
    ),
    draws: int | None = flag(
        "N", "A posterior's draws: 8 by default, or an ensemble's members. 0 is its one model."
    ),
    data: list[str] | None = flag("NAME|PATH", "A posterior's training data, if it has moved."),
    model: str | None = MODEL,
    as_json: JsonFlag = False,
) -> None:
    """Write a run's model, or a packed one, as one file with its class names and preprocessing."""
    from boldsam.engine.exporting import export_file
    from boldsam.engine.format.file import is_meant_as_packed

    format, reals = (name and name.strip().lower() for name in (format, reals))
    if not is_meant_as_packed(source := run.expanduser()):
        stored = boldsam.Run(source)
        path = stored.export(out, format=format, reals=reals, model=model, draws=draws, data=data)
    elif (draws, data, model) != (None, None, None):
        raise InputError("--draws, --data and --model are for a run: leave them out")
    else:
        path = export_file(source, out.expanduser(), format, reals)
    if as_json:
        print_json({"file": str(path), "bytes": path.stat().st_size})
    elif path.suffix.lower() == ".c":
        print(f"{path} and {path.with_suffix('.h')}. `boldsam check` compiles and tries them.")
    else:
        print(f"{path}: {path.stat().st_size:,} bytes")
