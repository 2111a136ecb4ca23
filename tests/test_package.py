"""The package as a whole: what importing it costs, and whether its docs and examples hold."""

import inspect
import re
import runpy

import pytest
from support import ROOT, python

import boldsam
from boldsam.recipe.keys import KEYS

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
SOURCE = "\n".join(path.read_text("utf-8") for path in ROOT.glob("src/**/*.py"))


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


def public_modules():
    members = [getattr(boldsam, name) for name in boldsam.__all__]
    return [boldsam, *filter(inspect.ismodule, members)]


def undocumented(name, member):
    """A method may take its docstring from the one that it overrides."""
    is_made_up = (member.__doc__ or "").startswith(f"{name}(")  # A dataclass's.
    if not (callable(member) or inspect.ismodule(member)):
        if not re.search(rf'^{name}\b.* = .*\n"""', SOURCE, re.MULTILINE):
            yield name
    elif not member.__doc__ or is_made_up:
        yield name
    if inspect.isclass(member):
        ours = [base for base in member.__mro__ if base.__module__.startswith("boldsam")]
        for key in {key for base in ours for key in vars(base) if not key.startswith("_")}:
            own = getattr(member, key, None)
            if (inspect.isroutine(own) or isinstance(own, property)) and not inspect.getdoc(own):
                yield f"{name}.{key}"


def test_every_public_name_has_a_docstring():
    members = {name: getattr(m, name) for m in public_modules() for name in m.__all__}
    assert [found for pair in members.items() for found in undocumented(*pair)] == []


def test_the_manual_names_everything_public():
    names = {name for module in public_modules() for name in module.__all__} | set(KEYS)
    assert {name for name in names if not re.search(rf"[`.]{name}\b", MANUAL)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
