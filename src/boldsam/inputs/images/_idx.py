"""Reading IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from boldsam.errors import InputError
from boldsam.examples.labelled import Examples, numbered
from boldsam.inputs.images.stacking import found_arrays
from boldsam.sources.pool import Found, Pool
from boldsam.sources.reading import Reading

_NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE)
_ROLES = ("train-images", "train-labels", "t10k-images", "t10k-labels")
_UNSIGNED_BYTES = b"\0\0\x08"
_MOST_VALUES, _BLOCK = 1 << 33, 1 << 20


def read_idx(path: Path, reading: Reading) -> Found | None:
    """Find the four IDX files, given their folder or any one. An unpacked one wins over its .gz."""
    folder = path.parent if _is_idx(path) else path
    if not (folder.is_dir() and (present := sorted(filter(_is_idx, folder.iterdir())))):
        return None
    files = []
    for role in _ROLES:
        matches = [p for p in present if p.name.lower().replace("test", "t10k").startswith(role)]
        if not matches:
            name = f"{role}-idx{3 if role.endswith('images') else 1}-ubyte"
            raise InputError(f"{folder} lacks {name} or {name}.gz: all four IDX files are needed")
        files.append(matches[0])
    return found_arrays(folder, files, reading, lambda: _decode(files))


def _is_idx(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name)) and path.is_file()


def _decode(files: list[Path]) -> Pool:
    train, test = _read_pair(*files[:2]), _read_pair(*files[2:])
    classes = 1 + max(train.labels.max(initial=0), test.labels.max(initial=0))
    return Pool.of([train, test], numbered(int(classes)))


def _read_pair(images_file: Path, labels_file: Path) -> Examples:
    images, labels = _read_array(images_file, 3), _read_array(labels_file, 1)
    if len(images) != len(labels):
        raise InputError(
            f"{images_file} has {len(images)} images, but {labels_file} has {len(labels)} labels"
        )
    return Examples(images[..., None], labels)


def _read_array(path: Path, dimensions: int) -> np.ndarray:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            magic, *shape = struct.unpack(f">4s{dimensions}I", file.read(4 + 4 * dimensions))
            if magic != _UNSIGNED_BYTES + bytes([dimensions]):
                raise InputError(f"{path} is not a {dimensions}-dimensional IDX file of bytes")
            if math.prod(filter(None, shape)) > _MOST_VALUES:
                raise InputError(
                    f"{path} promises over {_MOST_VALUES:,} values, which is the limit: get it "
                    "again, or save that much data as NPZ"
                )
            # In blocks, so that neither a false promise nor endless content takes the memory.
            content, size = bytearray(), math.prod(shape)
            while len(content) <= size and (block := file.read(_BLOCK)):
                content += block
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path} is cut short or damaged ({error}): get it again") from error
    if len(content) != size:
        held = "more" if len(content) > size else len(content)
        raise InputError(
            f"{path} is cut short or damaged: it promises {size} values and holds {held}. Get it "
            "again"
        )
    return np.frombuffer(content, np.uint8).reshape(shape)
