"""Image folders: `CLASS/`, or `train/CLASS/` and `test/CLASS/`."""

import warnings
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boldsam.data._cache import decoded
from boldsam.data._examples import Examples
from boldsam.data._labels import require_one_spelling
from boldsam.data._pictures import stacked
from boldsam.data._pool import Pool, Reading, pooled
from boldsam.data._source_parts import one_for_each_part, part_in, pick_parts, warn_unread
from boldsam.errors import InputError
from boldsam.inputs.images import entries_of, files_below, images_below, is_image, read_image
from boldsam.inputs.standardization import chunks
from boldsam.inputs.tables import is_table, tidy


class ClassFolder(NamedTuple):
    path: Path
    is_test: bool
    name: str
    images: list[Path]


def _entries(folder: Path) -> list[Path]:
    """Without runs, whose plots would be a class for whoever trains inside their data's folder."""

    def holds_runs(path: Path) -> bool:
        return (path / "run.json").exists() or any(path.glob("*/run.json"))

    return [path for path in entries_of(folder) if not (path.is_dir() and holds_runs(path))]


def _parts_below(root: Path) -> dict[str, Path]:
    """A folder named like a part is one only if it holds folders: "train" may be a class."""
    folders = [path for path in _entries(root) if path.is_dir()]
    if not any(part_in(folder.name) for folder in folders):
        return {"train": root}
    nested = [f for f in folders if part_in(f.name) and any(map(Path.is_dir, entries_of(f)))]
    named = one_for_each_part(nested)
    rest = [path for path in folders if path not in nested and images_below(path)]
    strangers = [path for path in rest if not part_in(path.name)]
    if not named and rest and not strangers and "train" in {part_in(path.name) for path in rest}:
        raise InputError(f"the images in {rest[0]} have no class: move them into CLASS folders")
    if not named or (strangers and "train" not in named):
        return {"train": root}
    if strangers and len(named) == 1:
        raise InputError(
            f"{named['train']} may be a class, like {strangers[0]}, or the training data: name it "
            "as the data, or rename it"
        )
    warn_unread(rest, "it is no train or test folder with a folder for each class")
    return pick_parts(named)


def _class_folders(root: Path, is_scoring: bool) -> list[ClassFolder]:
    """Empty if no folder below `root` holds an image."""
    found, others, strays = [], [], []
    for part, parent in _parts_below(root).items():
        for path in _entries(parent):
            if path.is_dir():
                files = files_below(path)
                others += [file for file in files if not is_image(file)]
                images = list(filter(is_image, files))
                found.append(ClassFolder(path, part == "test", tidy(path.name), images))
            elif is_image(path):
                strays.append(path)
    if not (count := sum(len(folder.images) for folder in found)):
        return []
    if strays:
        raise InputError(f"{strays[0]} has no class: move it into {strays[0].parent / 'CLASS'}")
    if others:
        warnings.warn(
            f"skipped {len(others):,} of {len(others) + count:,} files, whose names do not end "
            f"like an image's, such as {others[0]}",
            stacklevel=2,
        )
    if empty := next((f for f in found if not (f.images or f.is_test or is_scoring)), None):
        raise InputError(f"the class folder {empty.path} is empty: add images to it, or remove it")
    _check_missing_classes(found)
    return [folder for folder in found if folder.images]


def _check_missing_classes(folders: list[ClassFolder]) -> None:
    train, test = (
        {f.name: f.path for f in folders if f.is_test == is_test and f.images}
        for is_test in (False, True)
    )
    if not (train and test):
        return
    untested = {name.casefold(): train[name] for name in sorted(train.keys() - test.keys())}
    untrained = [test[name] for name in sorted(test.keys() - train.keys())]
    for path in untrained:
        if close := get_close_matches(path.name.casefold(), untested, 1, 0.85):
            raise InputError(
                f"{path} is a class with no images for training, and {untested[close[0]]} has "
                "none for testing: if they are one class, give them one name"
            )
    for paths, problem in [
        (untrained, "no training images, so every image of it will count as an error"),
        (list(untested.values()), "no test images"),
    ]:
        if paths:
            more = f" So do {len(paths) - 1} more." * (len(paths) > 1)
            warnings.warn(f"the class {paths[0]} has {problem}.{more}", stacklevel=2)


def read_folders(root: Path, reading: Reading) -> Pool | None:
    if not (root.is_dir() and (folders := _class_folders(root, reading.is_scoring))):
        return None
    reading.refuse_columns(root)
    tables = [file for file in entries_of(root) if is_table(file) and part_in(file.name)]
    warn_unread(tables, "the image folders are read instead, unless you pass --label")
    files = [path for folder in folders for path in folder.images]
    return decoded(root, files, reading, lambda: _decode(root, folders, files, reading))


def _decode(root: Path, folders: list[ClassFolder], files: list[Path], reading: Reading) -> Pool:
    classes = sorted({folder.name for folder in folders})
    require_one_spelling(classes, root)
    sizes = [len(folder.images) for folder in folders]
    labels = np.repeat([classes.index(folder.name) for folder in folders], sizes)
    train_size = sum(len(folder.images) for folder in folders if not folder.is_test)
    named = [(path, path) for path in files]
    inputs, pixel_range = stacked(named, lambda item, lost: read_image(item[1], lost), reading)
    if len(inputs) > 1 and all((chunk == inputs[0]).all() for chunk in chunks(inputs)):
        raise InputError(
            f"every image in {root} decodes to the same pixels: check for white drawings on a "
            "transparent ground, or for differences at the edges or in later frames alone"
        )
    keys = (tidy(f"{folder.name}/{path.stem}") for folder in folders for path in folder.images)
    whole = Pool(Examples(inputs, labels), classes, train_size, pixel_range=pixel_range)
    return pooled(whole, reading, keys)
