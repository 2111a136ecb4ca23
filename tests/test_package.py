"""The package as a whole: what importing it costs, and whether its docs and examples hold."""

import inspect
import re
import runpy

import pytest
from support import ROOT, python

import boldsam
from boldsam.runs._settings import KEYS

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)


def test_help_does_not_load_torch():
    script = """
import atexit, sys
atexit.register(lambda: print("torch" in sys.modules))
import boldsam.bounds, boldsam.cli, boldsam.metrics
boldsam.cli.main(["train", "--help"])
"""
    printed = python("-c", script)
    assert "--label-noise" in printed and printed.endswith("False\n")


# tests/optim/test_trainers.py runs those for trainers.
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/[!i]*.py")), ids=lambda p: p.name)
def test_an_example_learns(example, monkeypatch):
    monkeypatch.setattr("sys.argv", [example.name])
    assert runpy.run_path(str(example), run_name="__main__")["accuracy"] > 0.9


def test_the_manual_names_everything_public():
    members = [getattr(boldsam, name) for name in boldsam.__all__]
    modules = [boldsam, *filter(inspect.ismodule, members)]
    names = {name for module in modules for name in module.__all__} | set(KEYS)
    assert {name for name in names if not re.search(rf"[`.]{name}\b", MANUAL)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
