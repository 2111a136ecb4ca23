"""What narrow reals save and cost: python results/narrow_reals.py RUN DATA FILE.json"""

import json
import sys
import tempfile
from pathlib import Path

import boldsam
from boldsam.store import describe_environment

run, data, out = sys.argv[1:]
figures = {}
with tempfile.TemporaryDirectory() as folder:
    for reals in ("float32", "float16", "int8"):
        file = boldsam.Run(run).export(Path(folder, "model.safetensors"), reals=reals)
        scores = boldsam.evaluate(file, data)
        figures[reals] = {"bytes": file.stat().st_size} | {
            k: scores[k] for k in ("accuracy", "nll")
        }
content = {"run": run, "reals": figures, "environment": describe_environment()}
Path(out).write_text(json.dumps(content, indent=2) + "\n")
