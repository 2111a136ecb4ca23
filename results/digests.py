"""Digests of the final weights of short seeded runs, to show that a change moved no bit.

    python results/digests.py FILE            # record them
    python results/digests.py FILE --check    # train again, and compare

Rounding differs between CPUs, so record and check on one machine. A key whose default has changed
since the first release takes its former value.
"""

import argparse
import hashlib
import json
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

import boldsam
from boldsam.data import Data, Examples
from boldsam.migrations.recipes import FORMER_DEFAULTS

TABLE = Path(__file__).parent.parent / "tests" / "fixtures" / "table-v1.csv"
METHODS = ("bold-sam", "bold", "bop", "ste", "ste-sam", "fp", "fp-sam")
POSTERIORS = ("sgvb", "sgvb-lrt", "sgld", "swag", "mc-dropout", "ensemble", "bernoulli")
SHARED = {"epochs": 2, "width": 16, "threads": 1, "device": "cpu", "quiet": True}


def photographs() -> Data:
    pixels = np.random.default_rng(0).integers(256, size=(240, 16, 16, 3), dtype=np.uint8)
    examples = Examples(pixels, np.arange(240) % 3)
    return Data(examples.take(np.arange(200)), examples.take(np.arange(200, 240)), "abc")


def recipes(folder: Path) -> dict[str, dict[str, Any]]:
    return {
        **{method: {"method": method} for method in METHODS},
        **{posterior: {"posterior": posterior} for posterior in POSTERIORS},
        "table": {"data": TABLE, "label": "kind", "group": "site"},
        "certificate": {"holdout": 0.5},
        "k-auto": {"k": "auto"},
        "k-search": {"k": "search"},
        "k-warmup": {"k": 20, "k_warmup": 0.5, "k_split": "layers", "rho": 0.05},
        "previous": {"probe": "previous", "k": 10, "k_decay": 0.01},
        "parts": {"batch_parts": 2, "balance": True, "label_noise": 0.1, "real_epochs": 1},
        "taught": {"teacher": folder / "fp", "init": folder / "ste", "mixup": 0.5},
        "resnet-tiny": {"data": photographs(), "cutout": 3, "crop": 2, "label_smoothing": 0.1},
    }


def digest_of(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.numpy().tobytes() if torch.is_tensor(part) else repr(part).encode())
    return digest.hexdigest()[:16]


def measure(folder: Path) -> dict[str, Any]:
    digests = {}
    for name, recipe in recipes(folder).items():
        run = boldsam.train(**FORMER_DEFAULTS | SHARED | recipe, out=folder / name)
        parts = list(boldsam.load(run).state_dict().values())
        if "posterior" in recipe:
            with run.posterior().draw(0) as model:
                parts += [value.clone() for value in model.state_dict().values()]
        if "holdout" in recipe:
            parts.append(run.certify(fault_rates=0.01, draws=500)["claims"])
        others = ("data", "teacher", "init", *FORMER_DEFAULTS)
        settings = [item for item in run.recipe.items() if item[0] not in others]
        digests[name] = {"weights": digest_of(*parts), "recipe": digest_of(settings)}
    return {"environment": json.loads((run.path / "run.json").read_text())["environment"]} | digests


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path, metavar="FILE")
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(Path(scratch))
    if not arguments.check:
        arguments.path.write_text(json.dumps(found, indent=2) + "\n")
    elif changed := [k for k, v in json.loads(arguments.path.read_text()).items() if found[k] != v]:
        sys.exit(f"These differ: {', '.join(changed)}")
    else:
        print(f"All {len(found) - 1} runs end on the recorded bits.")
