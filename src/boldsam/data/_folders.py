"""Reading one file for each example, from `CLASS/`, or from `train/CLASS/` and `test/CLASS/`."""

import warnings
from contextlib import nullcontext, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.inputs.kind import InputKind
from boldsam.inputs.kinds import KINDS
from boldsam.sources.cells import tidy
from boldsam.sources.files import (
    FileType,
    entries_of,
    files_below,
    groups_in_names,
    visible_entries,
)
from boldsam.sources.labels import require_one_spelling
from boldsam.sources.parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.sources.pool import Found, Pool, pooled
from boldsam.sources.reading import Reading
from boldsam.sources.table import is_table


class _ClassFolder(NamedTuple):
    path: Path
    is_test: bool
    name: str
    files: list[Path]


def _file_types() -> dict[FileType, InputKind]:
    return {kind.files: kind for kind in KINDS if kind.files}


def _holds_examples(folder: Path) -> bool:
    return any(own.matches(file) for file in files_below(folder) for own in _file_types())


def _parts_below(root: Path) -> dict[str, Path]:
    """Find the train and test folders. They must hold folders, as "train" may be a class."""
    folders = [path for path in visible_entries(root) if path.is_dir()]
    if not any(part_in(folder.name) for folder in folders):
        return {"train": root}
    nested = [f for f in folders if part_in(f.name) and any(map(Path.is_dir, entries_of(f)))]
    named = one_for_each_part(nested)
    rest = [path for path in folders if path not in nested and _holds_examples(path)]
    strangers = [path for path in rest if not part_in(path.name)]
    if not named and rest and not strangers and "train" in {part_in(path.name) for path in rest}:
        raise InputError(f"the files in {rest[0]} have no class: move them into CLASS folders")
    if not named or (strangers and "train" not in named):
        return {"train": root}
    if strangers and len(named) == 1:
        raise InputError(
            f"{named['train']} may be a class, like {strangers[0]}, or the training data: name it "
            "as the data, or rename it"
        )
    warn_unread(rest, "it is no train or test folder with a folder for each class")
    return pick_parts(named)


def _class_folders(root: Path, reading: Reading) -> tuple[list[_ClassFolder], FileType]:
    """Find the class folders, and the commonest type of file in them, which alone is read."""
    found, loose = [], []
    for part, parent in _parts_below(root).items():
        for path in visible_entries(parent):
            if path.is_dir():
                found.append(_ClassFolder(path, part == "test", tidy(path.name), files_below(path)))
            else:
                loose.append(path)
    if reading.background and not found:  # One folder of clips is one word.
        found, loose = [_ClassFolder(root, False, tidy(root.resolve().name), loose)], []
    files = [file for folder in found for file in folder.files]
    types = [own for own in _file_types() if reading.files in (None, own.plural)]
    types = types if reading.rules.reads_any_files else types[:1]
    wanted = max(types, key=lambda own: sum(map(own.matches, files)))
    if not any(map(is_wanted := wanted.matches, files)):
        return [], wanted
    if (strays := list(filter(is_wanted, loose))) and wanted.refuses_strays:
        raise InputError(f"{strays[0]} has no class: move it into {strays[0].parent / 'CLASS'}")
    warn_unread(strays, "it lies in no class's folder")
    if others := [file for file in files if not is_wanted(file)]:
        warnings.warn(
            f"skipped {len(others):,} of {len(files):,} files, whose names do not end like "
            f"{wanted.noun}'s, such as {others[0]}",
            stacklevel=2,
        )
    found = [folder._replace(files=list(filter(is_wanted, folder.files))) for folder in found]
    things = wanted.plural
    if empty := next((f for f in found if not (f.files or f.is_test or reading.is_scoring)), None):
        raise InputError(
            f"the class folder {empty.path} is empty: add {things} to it, or remove it"
        )
    _check_missing_classes(found, things)
    return [folder for folder in found if folder.files], wanted


def _check_missing_classes(folders: list[_ClassFolder], things: str) -> None:
    """Warn of classes that only one part has, and refuse one that seems misspelt in the other."""
    train, test = (
        {f.name: f.path for f in folders if f.is_test == is_test and f.files}
        for is_test in (False, True)
    )
    if not (train and test):
        return
    untested = {name.casefold(): train[name] for name in sorted(train.keys() - test.keys())}
    untrained = [test[name] for name in sorted(test.keys() - train.keys())]
    for path in untrained:
        if close := get_close_matches(path.name.casefold(), untested, 1, 0.85):
            raise InputError(
                f"{path} is a class with no {things} for training, and {untested[close[0]]} has "
                "none for testing: if they are one class, give them one name"
            )
    for paths, problem in [
        (untrained, f"no training {things}, so every {things[:-1]} of it will count as an error"),
        (list(untested.values()), f"no test {things}"),
    ]:
        if paths:
            more = f" So do {len(paths) - 1} more." * (len(paths) > 1)
            warnings.warn(f"the class {paths[0]} has {problem}.{more}", stacklevel=2)


def read_folders(root: Path, reading: Reading) -> Found | None:
    """Find a folder of class folders, or return None if the path is none."""
    if not root.is_dir():
        return None
    if reading.background and Path(reading.background).expanduser().resolve().is_relative_to(
        root.resolve()
    ):
        raise InputError(
            f"the background lies in {root}, where all is taken for words: move it out"
        )
    folders, wanted = _class_folders(root, reading)
    if not folders:
        return None
    files = [path for folder in folders for path in folder.files]
    reading.refuse_columns(root, "group", *wanted.keys)
    tables = [file for file in entries_of(root) if is_table(file) and part_in(file.name)]
    warn_unread(tables, "the class folders are read instead, unless you pass --label")
    return Found(root, files, reading, lambda: _decode(root, folders, wanted, reading))


def _decode(root: Path, folders: list[_ClassFolder], wanted: FileType, reading: Reading) -> Pool:
    files = [path for folder in folders for path in folder.files]
    classes = sorted({folder.name for folder in folders})
    require_one_spelling(classes, root)
    sizes = [len(folder.files) for folder in folders]
    labels = np.repeat([classes.index(folder.name) for folder in folders], sizes)
    train_size = sum(len(folder.files) for folder in folders if not folder.is_test)
    keys = np.array([tidy(f"{f.name}/{path.stem}") for f in folders for path in f.files], object)
    groups = None
    if reading.group:
        with suppress(InputError) if reading.is_scoring else nullcontext():
            keys = groups = groups_in_names(files, reading.group)
    if groups is not None and (shared := {*groups[:train_size]} & {*groups[train_size:]}):
        raise InputError(
            f"the group {str(min(shared))!r} is in both the training and the test part"
        )
    inputs, is_read, facts = _file_types()[wanted].read_files(files, train_size, reading)
    if len(lost := np.setdiff1d(labels, labels[is_read])):
        raise InputError(
            f"none of the {wanted.plural} of the class {classes[lost[0]]!r} can be used"
        )
    groups = None if groups is None else groups[is_read]
    names = np.array([*map(str, files)], object)
    examples = Examples(inputs, labels[is_read], groups, names[is_read])
    whole = Pool(examples, classes, int(is_read[:train_size].sum()), **facts)
    return pooled(whole, reading, keys[is_read])
