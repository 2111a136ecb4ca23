"""Fail if a name, member or parameter that the last release's manual shows is gone or has changed.

The manual shows what its API reference lists, and what its pages and examples spell out.
Nothing is imported: griffe reads both sources.
"""

import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import griffe

RELEASE = "67513e7"
ROOT = Path(__file__).resolve().parent.parent
MANUAL = ("README.md", "docs", "examples")
# Changes that were made on purpose. CHANGELOG.md has the upgrade step for each.
UPGRADES = {
    "boldsam.bayes.Posterior.__init__(rider)",
    "boldsam.bayes.Posterior.__init__(hooks)",
}
# The special methods that a program calls. The others serve pickle, repr and the like.
SPECIAL = {f"__{name}__" for name in ("init", "call", "len", "iter", "getitem", "enter", "exit")}


def load(source):
    return griffe.load("boldsam", search_paths=[source], allow_inspection=False)


def is_public(name):
    return not name.startswith("_") or name in SPECIAL


def referenced(package):
    """Yield the paths in the API reference: `boldsam.__all__`, and its modules' `__all__`."""
    for name in {*map(str, package.exports), "errors"} & package.members.keys():
        yield f"boldsam.{name}"
        if (member := target(package[name])).is_module:
            yield from (f"boldsam.{name}.{own}" for own in map(str, member.exports or ()))


def spelt_out(release):
    """Yield the dotted paths and the imports that stand in the manual's pages and examples."""
    files = (file for part in MANUAL for file in [release / part, *(release / part).rglob("*")])
    for file in files:
        is_example = file.suffix == ".py" and file.is_relative_to(release / "examples")
        if file.is_file() and (file.suffix == ".md" or is_example):
            text = file.read_text("utf-8")
            yield from re.findall(r"\bboldsam(?:\.\w+)+", text)
            for module, names in re.findall(r"from (boldsam\S*) import (\([^)]*|.*)", text):
                yield from (f"{module}.{name}" for name in re.findall(r"\w+", names))


def surface(package, paths):
    """Return each object at one of `paths`, and a class's public members, by their paths."""
    found = {}
    for path in paths:
        with suppress(KeyError, griffe.AliasResolutionError):
            found[path] = member = target(package[path.removeprefix("boldsam.")])
            if member.is_class:
                found |= {f"{path}.{k}": v for k, v in member.all_members.items() if is_public(k)}
    return found


def target(member):
    return member.final_target if member.is_alias else member


def value_of(default, package):
    """Return a default as text, with a constant of ours replaced by its value."""
    if isinstance(default, griffe.ExprName) and default.canonical_path.startswith("boldsam."):
        constant = package[default.canonical_path.removeprefix("boldsam.")]
        return value_of(constant.value, package) if constant.is_attribute else constant.name
    return str(default)


def changed_parameters(old, new):
    # griffe compares the members of two containers.
    holders = griffe.Module("old"), griffe.Module("new")
    takes_any = any(p.kind is griffe.ParameterKind.var_keyword for p in old.parameters)
    for holder, function in zip(holders, (old, new), strict=True):
        kept = (p for p in function.parameters if is_public(p.name))
        parameters = griffe.Parameters(*(plain(p, function.package) for p in kept))
        holder.set_member("function", griffe.Function("function", parameters=parameters))
    reported = set()
    for change in griffe.find_breaking_changes(*holders):
        reported.add(name := (change.old_value or change.new_value).name)
        yield name, change.kind.value
    if takes_any:  # Then griffe takes a lost keyword for one that **kwargs still accepts.
        for parameter in old.parameters:
            is_keyword = parameter.kind is griffe.ParameterKind.keyword_only
            if is_keyword and parameter.name not in {*reported, *(p.name for p in new.parameters)}:
                yield parameter.name, griffe.BreakageKind.PARAMETER_REMOVED.value


def plain(parameter, package):
    """Return a parameter without what no caller sees: a default's spelling, the name of *args."""
    default = parameter.default and value_of(parameter.default, package)
    name = parameter.kind.name if parameter.kind.name.startswith("var_") else parameter.name
    return griffe.Parameter(name, kind=parameter.kind, default=default)


def ancestors(cls, public):
    """Return the names of the base classes that a program can name: public or foreign ones."""
    own = [cls, *cls.mro()]
    paths = {getattr(base, "canonical_path", base) for one in own for base in one.bases}
    foreign = {path.rpartition(".")[2] for path in paths if not path.startswith("boldsam.")}
    return foreign | {one.name for one in own[1:] if one.name in public}


def breaks(release, checkout):
    package = load(release / "src")
    paths = sorted({*referenced(package), *spelt_out(release)})
    old, new = surface(package, paths), surface(load(checkout / "src"), paths)
    public = {path.rpartition(".")[2] for path in old}
    for path, member in old.items():
        if path not in new:
            yield f"{path}: is gone"
            continue
        before, after = target(member), target(new[path])
        if before.kind != after.kind:
            yield f"{path}: was a {before.kind.value}, and is a {after.kind.value}"
        elif before.is_class:
            for base in sorted(ancestors(before, public) - ancestors(after, public)):
                yield f"{path}: is no longer a {base}"
        elif before.is_function:
            for name, change in changed_parameters(before, after):
                yield f"{path}({name}): {change}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.tar")
        command = ["git", "archive", "-o", archive, RELEASE, "src", *MANUAL]
        subprocess.run(command, cwd=ROOT, check=True)
        with tarfile.open(archive) as file:
            file.extractall(folder, filter="data")
        found = [line for line in breaks(Path(folder), ROOT) if line.split(":")[0] not in UPGRADES]
    print(*found or [f"Every name in the manual of {RELEASE} is as it was."], sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
