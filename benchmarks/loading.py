"""Time and private memory to load an image folder, and one ten times as large. Linux only."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from timing import ratios, report

# Decode, split and standardise as `train` does, while a thread watches the anonymous memory.
_LOAD = """
import json, re, sys, threading, time
import boldsam.data
from boldsam.inputs.images.standardization import Standardization
from boldsam.splits.division import parts_of

def private():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

def watch():
    while True:
        peak[0] = max(peak[0], private())
        time.sleep(0.01)

peak = [private()]
threading.Thread(target=watch, daemon=True).start()
started = time.process_time()
data = boldsam.data.load(sys.argv[1])
train, _ = parts_of(data, boldsam.Recipe())
Standardization.fit(train.inputs)
size = (data.train.inputs.nbytes + data.test.inputs.nbytes) / 2**20
seconds = time.process_time() - started
print(json.dumps({"CPU seconds": seconds, "private MiB": peak[0], "data MiB": size}))
"""


def measure(count: int) -> dict[str, float]:
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for at in range(count):
            (home := Path(folder, "photos", str(at % 10))).mkdir(parents=True, exist_ok=True)
            image = Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8))
            image.resize((96, 96)).save(home / f"{at}.jpg")
        command = [sys.executable, "-c", _LOAD, f"{folder}/photos"]
        environment = os.environ | {"BOLDSAM_CACHE": f"{folder}/cache"}
        return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    small, large = measure(options.images), measure(10 * options.images)
    growth = {
        key: ratios({"large": large[key], "small": small[key]}, ("large", "small")) for key in small
    }
    report({"images": options.images, "small": small, "large": large, **growth}, options.out)


if __name__ == "__main__":
    main()
