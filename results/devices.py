"""Export a model as C, check it here and on the emulated M4, and keep what that measured.

python results/devices.py NAME RUN_OR_FILE DATA
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from boldsam.store import describe_environment

OUT = Path(__file__).with_name("devices.json")


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True).stdout


name, model, data = sys.argv[1:]
found = {"command": " ".join(["python", *sys.argv]), "environment": describe_environment()}
found["compiler"] = output_of("arm-none-eabi-gcc", "-dumpversion").strip()
with tempfile.TemporaryDirectory() as folder:
    output_of("boldsam", "export", model, "--out", source := Path(folder, "model.c"))
    for target in ("host", "cortex-m4"):
        printed = output_of(
            "boldsam", "check", source, "--data", data, "--target", target, "--json"
        )
        found[target] = {key: v for key, v in json.loads(printed).items() if key != "file"}
stored = json.loads(OUT.read_text()) if OUT.exists() else {}
OUT.write_text(json.dumps(stored | {name: found}, indent=1) + "\n")
