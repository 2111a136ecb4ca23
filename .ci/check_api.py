"""Fail if a public name, member or parameter of the last release is gone or has changed.

Public is whatever an `__all__` leads to. Nothing is imported: griffe reads both sources.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import griffe

RELEASE = "cd96572"  # This check held it to the releases before it.
ROOT = Path(__file__).resolve().parent.parent
INTERNAL = {"kernels", "inputs", "internal"}
# The special methods that a program calls. The others serve pickle, repr and the like.
SPECIAL = {f"__{name}__" for name in ("init", "call", "len", "iter", "getitem", "enter", "exit")}


def load(source):
    return griffe.load("boldsam", search_paths=[source], allow_inspection=False)


def is_public(name):
    return not name.startswith("_") or name in SPECIAL


def surface(module):
    """Every public object, under the path that a program would write."""
    found = {}
    for name in map(str, module.exports or ()):
        if name in module.members:
            path, member = f"{module.path}.{name}", module[name]
            found[path] = member
            if member.is_class:
                found |= {f"{path}.{k}": v for k, v in member.all_members.items() if is_public(k)}
    for name, child in module.members.items():
        if not child.is_alias and child.is_module and is_public(name) and name not in INTERNAL:
            found |= surface(child)
    return found


def target(member):
    return member.final_target if member.is_alias else member


def value_of(default, package):
    """A constant stands for its value, whatever its name and wherever it lives."""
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
    """Neither a default's spelling nor the name of *args or **kwargs matters to a caller."""
    default = parameter.default and value_of(parameter.default, package)
    name = parameter.kind.name if parameter.kind.name.startswith("var_") else parameter.name
    return griffe.Parameter(name, kind=parameter.kind, default=default)


def ancestors(cls, public):
    """Those that a program can name: public classes, and other libraries'."""
    own = [cls, *cls.mro()]
    paths = {getattr(base, "canonical_path", base) for one in own for base in one.bases}
    foreign = {path.rpartition(".")[2] for path in paths if not path.startswith("boldsam.")}
    return foreign | {one.name for one in own[1:] if one.name in public}


def breaks(old_source, new_source):
    old, new = surface(load(old_source)), surface(load(new_source))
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
        subprocess.run(["git", "archive", "-o", archive, RELEASE, "src"], cwd=ROOT, check=True)
        with tarfile.open(archive) as file:
            file.extractall(folder, filter="data")
        found = list(breaks(Path(folder, "src"), ROOT / "src"))
    print(*found or [f"Every public name of {RELEASE} is as it was."], sep="\n")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
