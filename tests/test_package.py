"""The package as a whole: what importing it costs, and whether its docs and examples hold."""

import inspect
import re
import runpy

import pytest
from support import FIXTURES, ROOT, python

import boldsam
from boldsam.recipe.keys import KEYS

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
SOURCE = "\n".join(path.read_text("utf-8") for path in ROOT.glob("src/**/*.py"))


def loaded_by(*arguments):
    """What the command prints, and then which slow libraries it has imported.

    Typer reads values with pydantic, so that counts only where our own code asks for it.
    """
    script = """
import atexit, builtins, sys
asked, plain_import = set(), builtins.__import__

def noting_import(name, globals=None, *more, **named):
    if (globals or {}).get("__name__", "").startswith("boldsam"):
        asked.add(name.partition(".")[0])
    return plain_import(name, globals, *more, **named)

builtins.__import__ = noting_import
atexit.register(lambda: print(sys.modules.keys() & {"torch"} | asked & {"pydantic"} or "neither"))
import boldsam.bounds, boldsam.cli, boldsam.metrics
assert "typer" in asked
boldsam.cli.main()
"""
    return python("-c", script, *arguments)


def test_help_loads_neither_torch_nor_pydantic():
    printed = loaded_by("train", "--help")
    assert "--label-noise" in printed and printed.endswith("neither\n")


def test_predict_loads_neither_torch_nor_pydantic():
    printed = loaded_by(
        "predict", FIXTURES / "packed-table-v1.safetensors", FIXTURES / "table-v1.csv"
    )
    assert "confidence" in printed and printed.endswith("neither\n")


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
