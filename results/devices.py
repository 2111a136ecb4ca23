"""Export a model as C, check it here and on the emulated chips, and keep what that measured.

python results/devices.py NAME RUN_OR_FILE DATA
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from boldsam.store import describe_environment

OUT = Path(__file__).with_name("devices.json")
CHECKS = {
    "host": ["--target", "host"],
    "cortex-m4": ["--target", "cortex-m4"],
    "cortex-m4 for size": ["--target", "cortex-m4", "--cflags=-Os -fno-builtin", "--examples", 10],
    "cortex-m0": ["--target", "cortex-m0"],
    "rv32": ["--target", "rv32"],
}


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True).stdout


name, model, data = sys.argv[1:]
found = {"command": " ".join(["python", *sys.argv]), "environment": describe_environment()}
found["compiler"] = output_of("arm-none-eabi-gcc", "-dumpversion").strip()
with tempfile.TemporaryDirectory() as folder:
    output_of("boldsam", "export", model, "--out", source := Path(folder, "model.c"))
    for title, flags in CHECKS.items():
        printed = output_of("boldsam", "check", source, "--data", data, *flags, "--json")
        left_out = ("file",) if title == "cortex-m4" else ("file", "layers")
        found[title] = {key: v for key, v in json.loads(printed).items() if key not in left_out}
stored = json.loads(OUT.read_text()) if OUT.exists() else {}
OUT.write_text(json.dumps(stored | {name: found}, indent=1) + "\n")
