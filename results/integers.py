"""Write one of the committed models, and record what its integers and a changed exposure cost.

    python results/integers.py NAME RUN_OR_FILE DATA

A packed file of floats is made integer here, with the ranges of training images from all over DATA.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import boldsam
from boldsam.engine.describing import describe
from boldsam.engine.format.file import encode, read
from boldsam.engine.plan.integer import made_integer
from boldsam.store import describe_environment

OUT = Path(__file__).with_name("integers.json")
SAMPLE = 500


def accuracy(path: Path, test: boldsam.data.Examples, gain: float = 1) -> float:
    pixels = np.rint(np.asarray(test.inputs) * gain).clip(0, 255).astype(np.uint8)
    return float((boldsam.engine.load(path).outputs(pixels).argmax(1) == test.labels).mean())


name, source, data = sys.argv[1], Path(sys.argv[2]), boldsam.data.load(sys.argv[3])
file = Path(__file__).with_name("models") / f"{name}.safetensors"
with tempfile.TemporaryDirectory() as folder:
    if source.is_dir():
        boldsam.Run(source).export(file)
        source = boldsam.Run(source).export(Path(folder, "floats.safetensors"), reals="float32")
    else:
        graph, rows = read(source), np.linspace(0, len(data.train) - 1, SAMPLE, dtype=int)
        in_bytes = any(node.op == "levels" for node in graph.nodes)
        x = graph.preprocessed(data.train.inputs[rows])
        file.write_bytes(encode(made_integer(graph, x, in_bytes)))
    found = {"command": " ".join(["python", *sys.argv]), "float": accuracy(source, data.test)}
gains = {"integer": 1, "half as bright": 0.5, "1.5 times as bright": 1.5}
found |= {key: accuracy(file, data.test, gain) for key, gain in gains.items()}
found |= {"bytes": describe(file)["bytes"], "environment": describe_environment()}
stored = json.loads(OUT.read_text()) if OUT.exists() else {}
OUT.write_text(json.dumps(stored | {name: found}, indent=1) + "\n")
print(name, found)
