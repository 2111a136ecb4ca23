"""Install every dependency but torch at its lowest declared version, and use each of them.

Its arguments go to pip, to choose torch's build. `make test-lowest` runs it.
"""

import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EXTRAS = ("onnx", "parquet", "tensorboard")


def lowest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for extra in EXTRAS for line in project["optional-dependencies"][extra]]
    without_torch = (ROOT / "requirements-inference.txt").read_text("utf-8").splitlines()[1:]
    assert set(without_torch) <= set(project["dependencies"]), "the two lists of floors differ"
    lines = [line for line in project["dependencies"] + extras if not line.startswith("torch>")]
    assert all(">=" in line for line in lines), "each dependency needs a lowest version"
    return [line.replace(">=", "==") for line in lines]


def use_everything():
    import numpy as np
    import pyarrow
    import pyarrow.parquet
    from PIL import Image

    import boldsam
    from boldsam.cli import main

    def command(line):
        try:
            main(line.split())
        except SystemExit as stop:
            assert stop.code == 0, line

    draw = np.random.default_rng(0)
    for at in range(40):
        Path("scans", "ab"[at % 2]).mkdir(parents=True, exist_ok=True)
        pixels = draw.integers(30_000, size=(12, 12), dtype=np.uint16) + at % 2 * 30_000
        Image.fromarray(pixels).save(Path("scans", "ab"[at % 2], f"{at}.png"))
    command("train --help")
    command("train --data scans --model resnet-tiny --width 8 --epochs 2 --tensorboard --out r")
    command("train --resume --out r")
    command("evaluate r --corruptions --bit-flips --reliability r.png")
    command("export r --out m.safetensors")
    command("export r --out m.onnx")
    command("export r --out q.onnx --format qonnx")
    command("predict m.safetensors scans/a/0.png")
    command("info r")
    command("report r")
    command("certify --epochs 2 --width 16 --keep best --class-weights balanced --out c")
    command("certify --check c")
    command("compare quick --no-search --seed 0 --set epochs=1 --set width=8 --jobs 1 --out grid")
    assert boldsam.data.load("scans").train.inputs.std() > 20
    files = sorted(Path("scans").glob("*/*.png"))
    images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    table = pyarrow.table({"image": images, "label": [file.parent.name for file in files]})
    pyarrow.parquet.write_table(table, "scans.parquet")
    assert boldsam.data.load("scans.parquet").classes == ("a", "b")


if sys.argv[1:] == ["--inside"]:
    use_everything()
else:
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "venv"), with_pip=True)
        python = Path(folder, "venv", "bin", "python")
        pip = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.check_call([*pip, *sys.argv[1:], *lowest(), ROOT])
        subprocess.check_output([python, __file__, "--inside"], cwd=folder)
        print("boldsam works with", ", ".join(lowest()))
