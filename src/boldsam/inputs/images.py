"""Image files as uint8 arrays."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from boldsam.errors import InputError


@cache
def image_suffixes() -> frozenset[str]:
    formats = {"BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP", "AVIF"}
    return frozenset(s for s, name in Image.registered_extensions().items() if name in formats)


def read_image(path: Path) -> np.ndarray:
    """[height, width, 1 or 3], upright, without alpha."""
    try:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I;16"):  # `convert` would clip these, not scale them.
                return (np.asarray(image) >> 8).astype(np.uint8)[..., None]
            if image.mode in ("I", "F"):
                raise ValueError("32-bit pixels have no fixed range")
            grey = Image.getmodebase(image.mode) == "L"
            return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path} ({error}): replace or remove it") from error
