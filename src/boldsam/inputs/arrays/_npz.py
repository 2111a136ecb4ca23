"""Reading NPZ files, with the array names that Keras, MedMNIST and most scripts use."""

import re
import tempfile
import warnings
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from boldsam._core.progress import counted
from boldsam._core.text import listed
from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, numbered, require_finite, warn_if_rounded
from boldsam.examples.rows import Rows, Spool, chunks, scratch_folder, spooled
from boldsam.sources.cells import name_of
from boldsam.sources.labels import encoded, is_missing, refuse_measurements
from boldsam.sources.normal import UNLABELLED
from boldsam.sources.parts import PARTS, pick_parts, warn_unread
from boldsam.sources.pool import Found, Pool, pooled
from boldsam.sources.reading import Reading

_ROLES = {
    **dict.fromkeys(("x", "images", "inputs", "features", "data"), "x"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "y"),
}
_GROUPS = {"groups": "groups", "group": "groups"}


def read_npz(path: Path, reading: Reading) -> Found | None:
    if path.suffix.lower() != ".npz" or path.is_dir():
        return None
    reading.refuse_columns(path, "task", "test_groups")
    return Found(path, [path], reading, lambda: _decode(path, reading))


def _decode(path: Path, reading: Reading) -> Pool:
    try:
        with (
            zipfile.ZipFile(path) as archive,
            tempfile.TemporaryDirectory(dir=scratch_folder(), ignore_cleanup_errors=True) as folder,
        ):
            whole = _read(path, archive, folder, reading)
            groups = whole.examples.groups
            if groups is None and not reading.is_scoring:
                examples, size = reading.rules.ungrouped_arrays(whole.examples, whole.train_size)
                whole = replace(whole, examples=examples, train_size=size)
            return pooled(whole, reading, groups)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is cut short, damaged or no NPZ file ({error})") from error


def _read(path: Path, archive: zipfile.ZipFile, scratch: str, reading: Reading) -> Pool:
    members = {name.removesuffix(".npy"): name for name in archive.namelist()}

    def array(key: str) -> np.ndarray:
        """Unpack an array to disk and map it, since `np.load` maps nothing inside an archive."""
        try:
            return np.load(archive.extract(members[key], scratch), "r")
        except ValueError as error:
            raise InputError(f"{key} in {path} is no array of numbers or text ({error})") from error

    named = _arrays(path, list(members), reading)
    parts = [
        (
            x := array(own["x"]),
            array(own["y"]) if "y" in own else np.full(x.shape[:1], UNLABELLED),
            f"{own['x']} in {path}",
        )
        for own in named
    ]
    views = [_as_examples(x, source) for x, _, source in parts]
    is_image = all(map(_holds_pixels, views))
    views = [_laid_out(x, is_image) for x in (views if is_image else [x for x, _, _ in parts])]
    spool, labels = Spool(np.uint8 if is_image else np.float32, views[0].shape[1:]), []
    for view, (_, y, source) in zip(views, parts, strict=True):
        if view.shape[1:] != spool.shape:
            raise InputError(f"{source} has another shape than the training inputs")
        require_finite(view, source)
        warn_if_rounded(
            view, source, refuses=reading.is_for_new_model and reading.rules.refuses_bad_values
        )
        for chunk in counted(chunks(view), "Reading arrays", "blocks"):
            spool.extend(chunk)
        labels += _labels(y, len(view), source)
    groups = None
    if all("groups" in own for own in named):
        pairs = zip(named, views, strict=True)
        each = [_groups(array(own["groups"]), len(view), path) for own, view in pairs]
        if len(each) > 1 and (shared := set(each[0]) & set(each[1])) and reading.is_for_new_model:
            raise InputError(
                f"the group {min(shared)!r} in {path} has both training and test examples: move "
                "it to one side"
            )
        groups = np.concatenate(each)
    elif "groups" in named[0]:
        own = _groups(array(named[0]["groups"]), len(views[0]), path)
        groups = np.array(own + [""] * (len(labels) - len(own)))
    inputs, size = spool.finish(), len(views[0])
    sizes = {own["x"]: len(view) for own, view in zip(named, views, strict=True)}
    names = np.array([f"{path}:{x}:{at}" for x in sizes for at in range(sizes[x])], object)
    is_gap = np.array([isinstance(label, str) and is_missing(label) for label in labels])
    if is_gap.any() and reading.rules.refuses_bad_values and "classes" not in members:
        problem = f"{is_gap.sum():,} of the {len(labels):,} examples in {path} have no label"
        if not (size := int((~is_gap[:size]).sum())):
            raise InputError(f"{problem}, which leaves none to train on")
        warnings.warn(f"{problem}, and are left out", stacklevel=2)
        kept = np.flatnonzero(~is_gap)
        inputs, labels = spooled(Rows(inputs, kept), inputs.dtype), [labels[at] for at in kept]
        groups, names = None if groups is None else groups[kept], names[kept]
    if not reading.has_classes:
        if any(isinstance(label, str) for label in labels):
            raise InputError(f"for regression, the labels in {path} must be numbers")
        numbers, classes = np.array(labels, float), [named[0]["y"]]
    elif "classes" in members:
        classes = [_text(name) for name in array("classes").ravel().tolist()]
        spelt = {label: name_of(label) for label in set(labels)}
        # Labels that are all among the names are names, even if they are numbers.
        known = classes if set(spelt.values()) <= set(classes) else list(numbered(len(classes)))
        if not set(spelt.values()) <= set(known):
            raise InputError(f"the labels in {path} must number or name its {len(classes)} classes")
        places = {label: known.index(name) for label, name in spelt.items()}
        numbers = np.array([places[label] for label in labels])
    else:
        if reading.doubts_task:
            refuse_measurements(labels, path)
        numbers, classes = encoded(labels, path)
    return Pool(Examples(inputs, numbers, groups, names), classes, size)


def _groups(values: np.ndarray, count: int, path: Path) -> list[str]:
    if values.shape not in ((count,), (count, 1)):
        raise InputError(f"{path} needs {count} groups, not an array of {list(values.shape)}")
    return [name_of(_text(value)) for value in values.ravel().tolist()]


def _arrays(path: Path, keys: list[str], reading: Reading) -> list[dict[str, str]]:
    """Return the names of the arrays x, y and any groups, for the training and the test part."""
    found: dict[str, dict[str, str]] = {}
    known = _ROLES | (_GROUPS if reading.rules.reads_array_groups else {})
    for key in keys:
        words = re.split("[-_ ]", key.lower())
        roles = [known[word] for word in words if word in known]
        parts = [PARTS[word] for word in words if word in PARTS]
        if len(roles) == 1 and len(words) == 1 + len(parts):
            own = found.setdefault(parts[0] if parts else "train", {})
            if own.setdefault(roles[0], key) != key:
                raise InputError(f"{path} holds both {own[roles[0]]} and {key}: keep one")
    needed = {"x"} if reading.learns_normal else {"x", "y"}
    if not found or any(needed - own.keys() for own in found.values()):
        raise InputError(
            f"{path} needs the arrays x and y, or x_train, y_train, x_test and y_test, and it "
            f"holds {listed(keys) or 'none'}"
        )
    used = {"classes", *(key for pair in found.values() for key in pair.values())}
    warn_unread([f"{key} in {path}" for key in keys if key not in used], "it is no x or y")
    picked = pick_parts({part: path / part for part in found}).values()
    return [found[part.name] for part in picked]


def _as_examples(x: np.ndarray, source: str) -> np.ndarray:
    if x.dtype.kind not in "biuf" or x.ndim < 2 or not x.size:
        raise InputError(
            f"{source} must be numbers of shape [n, ...], not {x.dtype} of shape {list(x.shape)}"
        )
    return x[..., None] if x.ndim == 3 else x


def _holds_pixels(x: np.ndarray) -> bool:
    return x.ndim == 4 and x.dtype.kind in "iu" and x.min() >= 0 and x.max() <= 255


def _laid_out(x: np.ndarray, is_image: bool) -> np.ndarray:
    """Put the channels of 4-D inputs last if they are images, and first if they are floats."""
    if x.ndim != 4:
        return x
    first, last = (size <= 4 for size in x.shape[1::2])
    if is_image:
        return x.transpose(0, 2, 3, 1) if first and not last else x
    return x.transpose(0, 3, 1, 2) if last and not first else x


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _labels(y: np.ndarray, count: int, source: str) -> list[int | float | str]:
    """Return an array's labels as a list. One-hot rows become class numbers."""
    is_matrix = y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "biuf"
    if is_matrix and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape not in ((count,), (count, 1)):
        raise InputError(f"{source} needs {count} labels, not an array of shape {list(y.shape)}")
    require_finite(y.reshape(count, 1), f"the labels of {source}")
    values = y.ravel().tolist()
    return list(map(_text, values)) if y.dtype.kind in "SU" else values
