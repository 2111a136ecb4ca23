"""Install a built wheel, and then the last commit by its git URL, and run the command from each.

Its arguments go to pip, to choose torch's build. `make test-install` runs it.
"""

import json
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def check(folder, requirement):
    venv.create(folder, with_pip=True)

    def run(program, *arguments):
        return subprocess.check_output([folder / "bin" / program, *arguments], cwd=folder)

    # Compiling all of torch takes longer than the rest together.
    run("pip", "install", "--quiet", "--no-compile", *sys.argv[1:], requirement)
    assert str(folder).encode() in run("python", "-c", "import boldsam; print(boldsam.__file__)")
    assert json.loads(run("boldsam", "train", "--epochs", "3", "--json"))["accuracy"] > 0.9
    assert json.loads(run("boldsam", "report", *folder.glob("runs/*"), "--json"))["bytes"]
    grid = json.loads(run("boldsam", "compare", "quick", "--no-search", "--dry-run", "--json"))
    assert grid["cells"] > 0
    print(f"boldsam trains when installed from {requirement}")


with tempfile.TemporaryDirectory() as name:
    outside = Path(name).resolve()
    subprocess.check_output([sys.executable, "-m", "build", "--outdir", outside, ROOT], cwd=outside)
    check(outside / "wheel", *outside.glob("*.whl"))
    check(outside / "git", f"git+{ROOT.as_uri()}")
