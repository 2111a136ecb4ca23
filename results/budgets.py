"""Train with a budget, export, and record what the packed file scores in the engine.

    python results/budgets.py "boldsam train --budget 16KiB --out runs/small" ...

It counts the C's instructions too, for which it needs the Cortex-M4's compiler and emulator.
Each command adds a line to results/budgets.jsonl. One whose run has finished is only scored.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from record import run_of

import boldsam
from boldsam.engine.describing import describe


def instructions_of(run: boldsam.Run) -> int:
    source = run.export(run.path / "model.c")
    flags = "--target", "cortex-m4", "--examples", "20", "--json"
    return json.loads(subprocess.check_output(["boldsam", "check", source, *flags]))["instructions"]


def measure(command: str) -> dict[str, object]:
    arguments = shlex.split(command)
    folder = Path(arguments[arguments.index("--out") + 1])
    is_begun = (folder / "run.json").exists()
    run = run_of(command + " --resume" * is_begun, str(folder))
    about = describe(file := run.export(folder / "model.safetensors"))
    assert run.result and run.validation
    return {
        "command": command,
        "bytes": about["bytes"],
        "header_bytes": about["bytes"] - sum(layer["bytes"] for layer in about["layers"]),
        **{key: about[key] for key in ("bits", "binary_operations", "real_operations")},
        "instructions": instructions_of(run),
        "test": boldsam.evaluate(file, run.recipe["data"])["accuracy"],
        "validation": run.validation["accuracy"],
        "validation before narrowing": run.history[-1]["validation_accuracy"],
        "seconds": round(sum(epoch["cpu_seconds"] for epoch in run.history)),
        "recipe": run.recipe,
        "environment": json.loads((folder / "run.json").read_text())["environment"],
    }


if __name__ == "__main__":
    for given in sys.argv[1:]:
        line = json.dumps(measure(given))
        with Path(__file__).with_name("budgets.jsonl").open("a") as lines:
            print(line, file=lines)
        print(line)
