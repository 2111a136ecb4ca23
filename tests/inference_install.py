"""`make test-inference` runs this in an environment that has the inference packages alone."""

import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from boldsam import engine

FIXTURES = Path(__file__).parent / "fixtures"
FILE = FIXTURES / "packed-v1.safetensors"


def boldsam(*arguments):
    command = Path(sys.executable).with_name("boldsam")
    return subprocess.run([command, *arguments], capture_output=True, text=True)


assert not any(map(importlib.util.find_spec, ("torch", "numba", "scipy")))
assert "site-packages" in engine.__file__

model = engine.load(FILE)
stored = json.loads((FIXTURES / "packed-v1.json").read_text())
images = np.array(stored["images"], np.uint8)
np.testing.assert_allclose(model.probabilities(images), stored["probabilities"], atol=1e-5)

with tempfile.TemporaryDirectory() as folder:
    Image.new("RGB", (20, 20), "teal").save(image := Path(folder, "teal.png"))
    (row,) = json.loads(boldsam("predict", FILE, image, "--json").stdout)["predictions"]
    assert [row["class"]] == model.predict(image)

for name in ("sound.wav", "series.csv", "table.csv"):
    raw = FIXTURES / "v3" / name
    answered = boldsam("predict", raw.with_suffix(".safetensors"), raw, "--json")
    assert json.loads(answered.stdout)["predictions"] and not answered.returncode

assert "bits" in boldsam("info", FILE).stdout
assert boldsam("train").stderr.startswith("error: this command needs")
print("The engine runs without torch.")
