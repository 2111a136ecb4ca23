"""Run `boldsam train` or `certify` commands, and keep what they measured in a JSON file.

    python results/record.py FILE "boldsam train --method bold" ...   # add or replace these runs
    python results/record.py FILE                                     # repeat every run in FILE

Files in results/tuning/ get no test figures, so that test data cannot choose a setting.
"""

import argparse
import json
import shlex
import tempfile
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any

import boldsam
from boldsam.cli import main

LATENT = ("epoch", "probe_flips", "confident_share", "expected_flips", "equivalent_radius")


def run_of(command: str, folder: str) -> boldsam.Run:
    arguments = shlex.split(command)[1:]
    out = (
        ["--overwrite"] * ("--resume" not in arguments)
        if "--out" in arguments
        else ["--out", folder]
    )
    with redirect_stdout(StringIO()) as printed:
        try:
            main([*arguments, *out, "--quiet", "--json"])
        except SystemExit as stop:
            if stop.code:
                raise
    return boldsam.Run(json.loads(printed.getvalue())["run"])


def measure(command: str, with_test: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        run = run_of(command, folder)
        seconds = time.monotonic() - started
        environment = json.loads((run.path / "run.json").read_text())["environment"]
        certificate, test = run.certificate, run.result
        if with_test and "posterior" in run.recipe:
            test = boldsam.evaluate(run, sharpness=True)
            del test["recall"], test["confusion"]
    last = run.history[-1]
    return {
        "command": command,
        "validation": run.validation
        or {name: last[f"validation_{name}"] for name in ("accuracy", "nll", "ece")},
        **({"test": test} if with_test else {}),
        **{name: last[name] for name in ("train_loss", "train_accuracy", "sharpness", "k")},
        **({"search": run.search} if run.search else {}),
        **({"certificate": certificate} if certificate else {}),
        **(
            {"latent": [{k: e[k] for k in LATENT} for e in run.history]}
            if LATENT[1] in last
            else {}
        ),
        "seconds": round(seconds),
        "recipe": run.recipe,
        "environment": environment,
    }


def stored(path: Path) -> dict[str, dict[str, Any]]:
    return {run["command"]: run for run in json.loads(path.read_text())} if path.exists() else {}


def record(path: Path, commands: list[str]) -> None:
    for command in commands or list(stored(path)):
        run = measure(command, with_test=path.absolute().parent.name != "tuning")
        runs = stored(path) | {command: run}
        path.write_text("[\n" + ",\n".join(map(json.dumps, runs.values())) + "\n]\n")
        print(f"{run['validation']['accuracy']:.2%} on validation data: {command}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, metavar="FILE")
    parser.add_argument("commands", nargs="*", metavar="COMMAND")
    record(**vars(parser.parse_args()))
