"""Folders of images or of sounds: `CLASS/`, or `train/CLASS/` and `test/CLASS/`."""

import re
import warnings
from contextlib import nullcontext, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Examples
from boldsam.inputs.images.decoding import entries_of, files_below, is_image, read_image
from boldsam.inputs.images.stacking import stacked
from boldsam.inputs.images.standardization import Range, chunks
from boldsam.inputs.sound._stacking import stacked_clips
from boldsam.inputs.sound.recordings import is_sound
from boldsam.sources.cache import decoded
from boldsam.sources.labels import require_one_spelling
from boldsam.sources.parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.sources.pool import Pool, Reading, pooled
from boldsam.sources.table import is_table, name_of, tidy


class ClassFolder(NamedTuple):
    path: Path
    is_test: bool
    name: str
    files: list[Path]


def _is_example(path: Path) -> bool:
    return is_image(path) or is_sound(path)


def visible_entries(folder: Path) -> list[Path]:
    """List a folder without the runs in it, whose plots would otherwise become a class."""

    def holds_runs(path: Path) -> bool:
        return (path / "run.json").exists() or any(path.glob("*/run.json"))

    return [path for path in entries_of(folder) if not (path.is_dir() and holds_runs(path))]


def _parts_below(root: Path) -> dict[str, Path]:
    """Find the train and test folders. They must hold folders, as "train" may be a class."""
    folders = [path for path in visible_entries(root) if path.is_dir()]
    if not any(part_in(folder.name) for folder in folders):
        return {"train": root}
    nested = [f for f in folders if part_in(f.name) and any(map(Path.is_dir, entries_of(f)))]
    named = one_for_each_part(nested)
    rest = [
        path for path in folders if path not in nested and any(map(_is_example, files_below(path)))
    ]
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


def _class_folders(root: Path, reading: Reading) -> list[ClassFolder]:
    """Find the class folders of images or of sounds, whichever there are more of."""
    found, loose = [], []
    for part, parent in _parts_below(root).items():
        for path in visible_entries(parent):
            if path.is_dir():
                found.append(ClassFolder(path, part == "test", tidy(path.name), files_below(path)))
            else:
                loose.append(path)
    files = [file for folder in found for file in folder.files]
    are_more = sum(map(is_sound, files)) > sum(map(is_image, files)) and reading.reader > 1
    are_sounds = bool(reading.sound) or (are_more and not reading.like)
    is_wanted, noun = (is_sound, "a sound") if are_sounds else (is_image, "an image")
    if not any(map(is_wanted, files)):
        return []
    if (strays := list(filter(is_wanted, loose))) and not are_sounds:
        raise InputError(f"{strays[0]} has no class: move it into {strays[0].parent / 'CLASS'}")
    warn_unread(strays, "it lies in no class's folder")
    if others := [file for file in files if not is_wanted(file)]:
        warnings.warn(
            f"skipped {len(others):,} of {len(files):,} files, whose names do not end like "
            f"{noun}'s, such as {others[0]}",
            stacklevel=2,
        )
    found = [folder._replace(files=list(filter(is_wanted, folder.files))) for folder in found]
    things = noun.split()[1] + "s"
    if empty := next((f for f in found if not (f.files or f.is_test or reading.is_scoring)), None):
        raise InputError(
            f"the class folder {empty.path} is empty: add {things} to it, or remove it"
        )
    _check_missing_classes(found, things)
    return [folder for folder in found if folder.files]


def _check_missing_classes(folders: list[ClassFolder], things: str) -> None:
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


def read_folders(root: Path, reading: Reading) -> Pool | None:
    if not (root.is_dir() and (folders := _class_folders(root, reading))):
        return None
    files = [path for folder in folders for path in folder.files]
    reading.refuse_columns(root, "group", *["window"] * is_sound(files[0]))
    tables = [file for file in entries_of(root) if is_table(file) and part_in(file.name)]
    warn_unread(tables, "the class folders are read instead, unless you pass --label")
    return decoded(root, files, reading, lambda: _decode(root, folders, files, reading))


def groups_in_names(files: list[Path], pattern: str) -> np.ndarray:
    """Return each file's group: the first brackets' match in its name, or the whole match."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise InputError(
            f"for files, group is a regular expression: {pattern!r} has {error}"
        ) from None
    names = []
    for file in files:
        if not ((match := search(file.name)) and (name := match[min(1, match.re.groups)])):
            raise InputError(
                f"group {pattern!r} finds nothing in the name of {file}. It is a regular "
                "expression, such as '^([^_]+)_' for all before the first underscore"
            )
        names.append(name_of(name))
    return np.array(names)


def _decode(root: Path, folders: list[ClassFolder], files: list[Path], reading: Reading) -> Pool:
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
    if not is_sound(files[0]):
        inputs, pixel_range = _pictures(root, files, reading)
        whole = Pool(Examples(inputs, labels, groups), classes, train_size, pixel_range=pixel_range)
        return pooled(whole, reading, keys)
    inputs, is_read, rate = stacked_clips(files, train_size, reading)
    if len(lost := np.setdiff1d(labels, labels[is_read])):
        raise InputError(f"none of the sounds of the class {classes[lost[0]]!r} can be used")
    examples = Examples(inputs, labels[is_read], None if groups is None else groups[is_read])
    whole = Pool(examples, classes, int(is_read[:train_size].sum()), sample_rate=rate)
    return pooled(whole, reading, keys[is_read])


def _pictures(root: Path, files: list[Path], reading: Reading) -> tuple[np.ndarray, Range]:
    named = [(path, path) for path in files]
    inputs, pixel_range = stacked(named, lambda item, *how: read_image(item[1], *how), reading)
    if len(inputs) > 1 and all((chunk == inputs[0]).all() for chunk in chunks(inputs)):
        raise InputError(
            f"every image in {root} decodes to the same pixels: check for white drawings on a "
            "transparent ground, or for differences at the edges or in later frames alone"
        )
    return inputs, pixel_range
