"""The last release's commands, flags and recipe keys, and the checks that guard the layout."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import FIXTURES, ROOT

import boldsam
from boldsam.cli import main

RELEASED = json.loads((FIXTURES / "interface-67513e7.json").read_text())


def status(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([argument for argument in arguments if argument])
    return stopped.value.code


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_released_command_takes_all_of_its_flags(command, capsys):
    """Flags are parsed before --help acts. One that ends in = takes a value."""
    flags = [re.sub("=$", "=1", flag) for flag in RELEASED["flags"][command].split()]
    assert status(command, "--help", *flags) == 0, capsys.readouterr().err
    assert status(command, "--help", *flags, "--never-released") == 2


def test_every_released_recipe_key_is_known():
    def is_unknown(key):
        with pytest.raises(boldsam.BoldsamError) as refused:
            boldsam.train({key: object()})
        return "unknown recipe key" in str(refused.value)

    assert list(filter(is_unknown, [*RELEASED["recipe_keys"].split(), "never"])) == ["never"]


def write_package(folder, files):
    for name, text in files.items():
        (path := Path(folder, "boldsam", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path(folder).resolve()


API = {
    "__init__.py": "from boldsam.nn import convert\n__all__ = ['convert', 'nn']",
    "kernels/__init__.py": "def pack(): ...\n__all__ = ['pack']",
    "runs.py": "def shown(): ...\ndef imported(): ...",
    "nn/__init__.py": "from ._a import Sign, convert, ALL\n__all__ = ['Sign', 'convert', 'ALL']",
    "nn/_a.py": """
ALL = (1, 2)
_RATE = 0.5
def helper(): ...
def convert(model, rate=_RATE, *, quiet=False, **more): ...
class _Base(dict):
    def flip(self, bits): ...
class Sign(_Base):
    def __init__(self, width):
        self.gain = width
""",
}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("import Sign, ", "import ", "boldsam.nn.Sign: is gone"),
        ("def flip", "def turn", "boldsam.nn.Sign.flip: is gone"),
        ("self.gain", "self._gain", "boldsam.nn.Sign.gain: is gone"),
        ("(self, width)", "(self, size)", "boldsam.nn.Sign.__init__(width): Parameter was removed"),
        ("quiet", "silent", "boldsam.convert(quiet): Parameter was removed"),
        ("0.5", "0.25", "boldsam.convert(rate): Parameter default was changed"),
        ("bits", "bits, axis", "boldsam.nn.Sign.flip(axis): Parameter was added as required"),
        ("shown", "other", "boldsam.runs.shown: is gone"),
        ("imported", "other", "boldsam.runs.imported: is gone"),
        ("(dict)", "", "boldsam.nn.Sign: is no longer a dict"),
        *[(name, f"{name}2", None) for name in ("pack", "helper", "_Base", "_RATE", "more", "._a")],
        ("(1, 2)", "(1, 2, 3)", None),
        ("bits", "bits, axis=0", None),
    ],
)
def test_the_check_of_public_names_tells_a_break_from_a_harmless_change(old, new, expected):
    changed = {name: text.replace(old, new) for name, text in API.items()}
    assert changed != API
    changed["nn/_a2.py"] = changed["nn/_a.py"]
    breaks = runpy.run_path(str(ROOT / ".ci/check_api.py"))["breaks"]
    before, after = write_package("old/src", API).parent, write_package("new/src", changed).parent
    (before / "README.md").write_text("Call `boldsam.runs.shown()`.")
    (before / "examples").mkdir()
    (before / "examples/a.py").write_text("from boldsam.runs import imported")
    found = list(breaks(before, after))
    assert expected in found if expected else not found


def test_every_change_that_the_check_allows_has_its_upgrade_step():
    steps = (ROOT / "CHANGELOG.md").read_text("utf-8")
    for change in runpy.run_path(str(ROOT / ".ci/check_api.py"))["UPGRADES"]:
        assert re.search(rf"\b{re.findall(r'[A-Za-z_]+', change)[-1]}`", steps)


def test_import_linter_finds_circles_and_private_imports_even_inside_functions():
    settings = (ROOT / "pyproject.toml").read_text()
    contracts = tomllib.loads(settings)["tool"]["importlinter"]["contracts"]
    ids = [f"--contract={contract['id']}" for contract in contracts if "id" in contract]
    Path("pyproject.toml").write_text(settings)
    Path("tests").mkdir()
    shutil.copy(ROOT / "tests/import_contracts.py", "tests")
    packages = ("", "_core/", "migrations/", "nn/", "nn/_deep/", "optim/")
    files = {f"{package}__init__.py": "" for package in packages} | {
        "_core/text.py": "",
        "migrations/runs.py": "import boldsam.nn",  # The contract's exception must match something.
        "nn/_deep/a.py": "from boldsam.nn import _layers\nfrom . import b",
        "nn/_deep/b.py": "def later():\n    import boldsam.nn._deep.a",
        "nn/_layers.py": "import boldsam._core.text",
        "optim/_step.py": "def f():\n    from ..nn import _layers\n    from ..nn._deep import a",
    }
    write_package(".", files)
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", *ids]
    printed = subprocess.run(command, capture_output=True, text=True).stdout
    assert "0 kept, 2 broken" in printed and "No cycles are allowed in boldsam.nn._deep" in printed
    assert re.findall(r"- (boldsam\S+) -> (\S+) \(l", printed) == [
        ("boldsam.optim._step", "boldsam.nn._deep.a"),
        ("boldsam.optim._step", "boldsam.nn._layers"),
    ]
