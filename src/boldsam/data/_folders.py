"""Image folders: `train/CLASS/` and `test/CLASS/`."""

import warnings
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from boldsam.data._examples import Data, Examples
from boldsam.errors import InputError
from boldsam.inputs.images import files_below, is_image, read_image

_PARTS = ("train", "test")


def folder_files(root: Path) -> list[Path]:
    files = []
    for part in _PARTS:
        if not (root / part).is_dir():
            raise InputError(
                f"{root} lacks a {part} folder: images go in train/CLASS and test/CLASS"
            )
        found = files_below(root / part)
        images = list(filter(is_image, found))
        if others := [path for path in found if not is_image(path)]:
            warnings.warn(
                f"skipped {len(others):,} of {len(found):,} files, whose names do not end like an "
                f"image's, such as {others[0]}",
                stacklevel=2,
            )
        if not images:
            raise InputError(f"{root / part} holds no images: they go in {part}/CLASS")
        if stray := next(
            (path for path in images if path.parent.parts == (root / part).parts), None
        ):
            raise InputError(f"{stray} has no class: move it into {part}/CLASS")
        files += images
    return files


def read_folders(root: Path, files: list[Path]) -> Data:
    parts, names = np.array([path.parts[len(root.parts) :][:2] for path in files]).T
    is_train = parts == "train"
    classes = np.unique(names[is_train])
    if unknown := sorted(set(names.tolist()) - set(classes.tolist())):
        raise InputError(
            f"{root / 'test' / unknown[0]} is a class with no images in {root / 'train'}"
        )

    console = Console(stderr=True)
    images: list[np.ndarray] = []
    for path in track(
        files, "Decoding images", console=console, transient=True, disable=not console.is_terminal
    ):
        images.append(read_image(path))
        (height, width), (first_height, first_width) = images[-1].shape[:2], images[0].shape[:2]
        if (height, width) != (first_height, first_width):
            raise InputError(
                f"{path} is {width}×{height}, but {files[0]} is {first_width}×{first_height}: "
                "resize the images to one size"
            )
    shape = (*images[0].shape[:2], max(image.shape[2] for image in images))
    labels = np.asarray(classes.searchsorted(names))
    everything = Examples(np.stack([np.broadcast_to(image, shape) for image in images]), labels)
    if not np.ptp(everything.inputs, axis=0).any():
        raise InputError(
            f"every image in {root} decodes to the same pixels: check for white drawings on a "
            "transparent ground, or 16-bit images that use only the low 8 bits"
        )
    return Data(everything.take(is_train), everything.take(~is_train), classes.tolist())
