"""The manual: whether its examples run as written, and what its site holds."""

import csv
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from support import ROOT, python

import boldsam

pytestmark = pytest.mark.slow


def run_examples(page):
    """What each shell or Python block prints. `make test-install` covers those that install."""
    text = (ROOT / page).read_text("utf-8")
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    shells = {"sh": "sh", "python": sys.executable}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = []
    for language, code in blocks:
        if not re.search(r"^(make|pip) ", code, re.MULTILINE):
            command = [shells[language], "-ec" if language == "sh" else "-c", code]
            done = subprocess.run(
                command, capture_output=True, text=True, env={**os.environ, "PATH": path}
            )
            assert done.returncode == 0, done.stderr
            printed.append(done.stdout)
    return printed


def accuracy(printed):
    return float(re.findall(r"accuracy ([\d.]+)%", printed)[-1])


def test_the_readmes_examples_learn():
    commands, loop = run_examples("README.md")
    assert accuracy(commands) > 90 and accuracy(loop) > 90


def test_the_tutorial_learns_the_digits():
    trained, evaluated, exported = run_examples("docs/tutorial/first-model.md")
    assert accuracy(trained) == accuracy(evaluated) > 90
    assert accuracy(exported) == accuracy(trained)
    assert round(Path("digits.safetensors").stat().st_size / 1000) == 15


def test_the_tutorial_learns_a_folder():
    *_, evaluated, _, from_python = run_examples("docs/tutorial/own-images.md")
    assert accuracy(evaluated) > 80
    assert from_python == "['circle', 'triangle']\n"
    assert len(list(csv.DictReader(Path("answers.csv").read_text("utf-8").splitlines()))) == 30


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    python("-m", "mkdocs", "build", "--site-dir", folder, cwd=ROOT)
    return folder


def test_the_api_reference_shows_the_public_names_and_no_others(site):
    pages = {page.stem: page.read_text("utf-8") for page in site.glob("api/*.html")}
    modules = {name.removeprefix("boldsam.") for name in pages}
    for name, html in pages.items():
        public = import_module(name)
        shown = set(re.findall(rf'<h2 id="{name}\.(\w+)"', html))
        assert shown == set(public.__all__) - (modules if public is boldsam else set())
    assert 'id="boldsam.optim.BOLDSAM.step"' in pages["boldsam.optim"]  # From a private base.


def test_the_site_loads_nothing_from_other_hosts(site):
    remote = r"""(<(link|script|img|iframe)\b[^>]*(src|href)=|url\(|@import )["']?(https?:)?//"""
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert files and [f.name for f in files if re.search(remote, f.read_text("utf-8"))] == []


def test_the_guide_to_anomalies_finds_its_rattle():
    _, predicted, checked = run_examples("docs/guides/anomalies.md")
    *_, last = (line for line in predicted.splitlines() if line.startswith("today.csv"))
    assert re.search(r"true +[\d.]+ +y ", last) and "the engine's answer" in checked
