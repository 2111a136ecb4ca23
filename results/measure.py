"""Train or certify, measure the result further, and add a line to a file.

    python results/measure.py FILE.jsonl NAME "boldsam train ..." --seeds 0 1 2 --corruptions

The lines of one NAME make one row of a table in the manual.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from record import run_of

import boldsam

EXAMPLES = {"corruptions": 667, "attack": 1000, "faults": 5000}


def measure(command: str, folder: str, options: argparse.Namespace) -> dict[str, Any]:
    run = run_of(command, folder)
    found = {"test": run.result, "seconds": round(sum(e["cpu_seconds"] for e in run.history), 1)}
    found["first_probed_epoch"] = next((e["epoch"] for e in run.history if e["k"]), None)
    loss = "validation_nll" if "validation_nll" in run.history[0] else "validation_rmse"
    found["losses"] = [[round(e[key] or 0, 3) for key in ("train_loss", loss)] for e in run.history]
    if certificate := run.certificate:
        keys = ("fault_rate", "bound", "test_error")
        found["claims"] = [{key: claim[key] for key in keys} for claim in certificate["claims"]]
    if options.corruptions:
        scores = boldsam.evaluate(run, corruptions="generated", examples=EXAMPLES["corruptions"])
        found["corrupted_error"] = scores["corruptions"]["mean_error"]
    if options.restarts is not None:
        asked = {"restarts": options.restarts, "examples": EXAMPLES["attack"]}
        flips = boldsam.evaluate(run, bit_flips=True, **asked)["bit_flips"]
        found["attack"] = {key: flips.get(key) for key in ("flips_to_halve", "attacks", "bits")}
        model = boldsam.load(run)
        gains = [m.weight.abs().mean() for m in model.modules() if type(m).__name__ == "CountNorm"]
        found["mean_gain"] = float(sum(gains).detach() / len(gains))
    if options.faults or options.packed:
        file = run.export(Path(folder, "model.safetensors"))
        asked = {"bit_flips": True, "examples": EXAMPLES["faults"]} if options.faults else {}
        found["bytes"] = file.stat().st_size
        scores = boldsam.evaluate(file, **asked)
        found["faults"] = scores.get("bit_flips")
        found["packed"] = {key: scores[key] for key in ("accuracy", "r2") if key in scores}
    environment = json.loads((run.path / "run.json").read_text())["environment"]
    return found | {"recipe": run.recipe, "environment": environment}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("name")
    parser.add_argument("command")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--restarts", type=int, help="attack it, with so many restarts")
    for switch in ("--corruptions", "--faults", "--packed"):
        parser.add_argument(switch, action="store_true")
    options = parser.parse_args()
    for seed in options.seeds:
        command = f"{options.command} --seed {seed}".replace("{seed}", str(seed))
        with tempfile.TemporaryDirectory() as folder:
            line = {"name": options.name, "command": command} | measure(command, folder, options)
        with options.file.open("a") as lines:
            print(json.dumps(line), file=lines)
        shown = ("seconds", "first_probed_epoch", "corrupted_error", "attack", "claims", "bytes")
        score = line["test"].get("accuracy", line["test"].get("r2"))
        print(seed, round(score, 4), *(line[key] for key in shown if key in line))
