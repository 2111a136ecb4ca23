"""Image files as uint8 arrays."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from boldsam.errors import InputError

# Spelt out, since asking Pillow loads every one of its readers.
_SUFFIXES = frozenset(
    ".apng .avif .bmp .gif .jfif .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp".split()  # noqa: SIM905
)


def images_below(folder: Path) -> list[Path]:
    """In order of name, without hidden files."""
    found = []
    for name in sorted(path.name for path in folder.iterdir()):
        if name.startswith((".", "__MACOSX")):
            continue
        if (path := folder / name).is_dir():
            found += images_below(path)
        elif path.suffix.lower() in _SUFFIXES:
            found.append(path)
    return found


def pixels_of(image: Image.Image) -> np.ndarray:
    """[height, width, 1 or 3], upright, without alpha."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # `convert` would clip these, not scale them.
        return (np.asarray(image) >> 8).astype(np.uint8)[..., None]
    if image.mode in ("I", "F"):
        raise InputError("32-bit pixels have no fixed range")
    grey = Image.getmodebase(image.mode) == "L"
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))


def read_image(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return pixels_of(image)
    except FileNotFoundError as error:
        raise InputError(f"there is no image at {path}: check the path") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path} ({cause}): replace or remove it") from error


def fitted(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """To suit (channels, height, width): grey or colour, scaled, and cropped to the centre."""
    channels, height, width = shape
    if pixels.shape == (height, width, channels):
        return pixels
    if channels not in (1, 3) or pixels.shape[2] not in (1, 2, 3, 4):
        raise InputError(
            f"the model takes images of shape [{height}, {width}, {channels}], "
            f"and one of shape {list(pixels.shape)} cannot be converted"
        )
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] < 3 else pixels[..., :3])
    image = image.convert("L" if channels == 1 else "RGB")
    image = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image))
