"""Decoding image files into arrays of [height, width, channels], and scaling those."""

import io
import re
import sys
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from boldsam.errors import InputError
from boldsam.examples.labelled import Range
from boldsam.inputs.images.depth import is_widened, to_levels
from boldsam.inputs.preprocessing import Shape
from boldsam.sources.files import FileType
from boldsam.sources.losses import Loss

# Asking Pillow for these would load all of its readers. A few that it cannot read are listed too,
# so that such files give an error and are not skipped.
_SUFFIXES = frozenset(
    ".apng .avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .jxl .pbm .pgm .png .pnm .ppm "  # noqa: SIM905
    ".tga .tif .tiff .webp".split()
)
IMAGE_FILES = FileType("an image", "images", _SUFFIXES, refuses_strays=True)
# Just below the size at which Pillow warns.
MOST_PIXELS = 80_000_000
_TOO_LARGE = f"over {MOST_PIXELS // 10**6} million pixels, which is the limit: scale it down"
_LEAST_SHARE_KEPT = 0.97  # A crop that keeps this much gives no warning.
_LUMA = np.array([[0.299], [0.587], [0.114]])  # Pillow's weights for grey.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class TooLarge(InputError):
    pass


def pixels_of(image: Image.Image, lost: set[Loss], deep_colour: bool = False) -> np.ndarray:
    """Return an image as [height, width, 1 or 3], upright, and on white where it is transparent.

    Grey of over 8 bits keeps its type, and with `deep_colour` so does opaque colour of 16 bits.
    What had to be dropped is added to `lost`.
    """
    if image.width * image.height > MOST_PIXELS:
        raise TooLarge(f"an image has {_TOO_LARGE}")
    is_16 = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    is_deep = is_16 or image.mode in ("I", "F")
    dropped = _dropped_by_pillow(image, is_deep)
    halves = _halves(image) if deep_colour and Loss.DEEP_COLOUR in dropped else []
    lost |= dropped - {Loss.DEEP_COLOUR} if halves else dropped
    if halves:
        high, low = (np.asarray(_upright(half), np.uint16)[..., :3] for half in halves)
        return _unless_widened(high << 8 | low)
    image = _upright(image)
    if is_deep:
        if not np.isfinite(values := np.asarray(image, np.uint16 if is_16 else None)).all():
            raise InputError("an image has a pixel that is not finite")
        return _unless_widened(values[..., None])
    grey = Image.getmodebase(image.mode) == "L"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).min() < 255:
            lost.add(Loss.ALPHA)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # This turns a TIFF upright, and drops its tag.
    # `exif_transpose` writes the EXIF data again, and fails on a camera's sloppy tags.
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _unless_widened(values: np.ndarray) -> np.ndarray:
    """Narrow pixels to 8 bits if they were only widened to 16. Few levels may seem so by chance."""
    is_8 = is_widened(values) and len(np.unique(values)) > 3
    return (values >> 8).astype(np.uint8) if is_8 else values


def _halves(image: Any) -> list[Image.Image]:
    """Decode the high and the low bytes of opaque 16-bit colour, or return [] for other images.

    Pillow keeps only the high bytes. Told that the byte order is the other one, it keeps the low.
    """
    image.fp.seek(0)
    content, halves = image.fp.read(), []
    for is_low in (False, True):
        half: Any = Image.open(io.BytesIO(content))
        half.seek(image.tell())
        for at, tile in enumerate(half.tile):
            codec, (layout, *rest) = tile[0], [tile[3]] if isinstance(tile[3], str) else tile[3]
            if (codec, rest) == ("ppm", [65535]):
                codec, layout, rest = "raw", "RGB;16B", []
            bands, _, order = layout.replace(";16N", f";16{sys.byteorder[0].upper()}").partition(
                ";16"
            )
            if bands not in ("RGB", "RGBA", "RGBX") or not order or _is_planar(half):
                return []
            layout = f"{bands};16{'BL'[(order == 'L') != is_low]}"
            half.tile[at] = tile._replace(
                codec_name=codec, args=(layout, *rest) if rest else layout
            )
        halves.append(half)
    is_opaque = (
        not halves[0].has_transparency_data or halves[0].convert("RGBA").getextrema()[3][0] == 255
    )
    return halves if is_opaque else []


def _is_planar(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2


def _dropped_by_pillow(image: Image.Image, is_deep: bool) -> set[Loss]:
    """Return what Pillow will drop from an image. Call it before loading, which hides that."""
    tiles, tags = getattr(image, "tile", None) or [], getattr(image, "tag_v2", {})
    has_wide_colours = any(
        re.search(r";16[BLN]", str(options))
        or (codec.startswith("ppm") and _peak(options) == 65535)
        for codec, _, _, options in tiles
    )
    found = {
        Loss.DEEP_COLOUR: has_wide_colours and not is_deep,
        Loss.CHANNELS: tags.get(ExifTags.Base.SamplesPerPixel, 0)
        > len({*image.getbands()} - {"X"}),
        Loss.FRAMES: _has_frames(image),
    }
    return {loss for loss, applies in found.items() if applies}


def _has_frames(image: Image.Image) -> bool:
    try:  # A phone's JPEG holds previews as further frames.
        return image.format != "MPO" and getattr(image, "is_animated", False)
    except ValueError:  # A GIF that was loaded and then closed cannot look ahead.
        return False


def _peak(options: Any) -> int:
    return options[-1] if isinstance(options[-1], int) else 0


def read_image(
    source: Path | IO[bytes], lost: set[Loss], deep_colour: bool = False, place: str | None = None
) -> np.ndarray:
    path = place or source
    try:
        with Image.open(source) as image:
            return pixels_of(image, lost, deep_colour)
    except (Image.DecompressionBombError, TooLarge) as error:
        raise InputError(f"the image {path} has {_TOO_LARGE}") from error
    except FileNotFoundError as error:
        raise InputError(f"there is no image at {path}: check the path") from error
    except Exception as error:  # A decoder can raise anything at a damaged file.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path} ({cause}): replace or remove it") from error


def fitted_image(pixels: np.ndarray, shape: Shape, lost: set[Loss]) -> np.ndarray:
    """Scale an image to (channels, height, width), crop it to its centre, and match its colours.

    Values of over 8 bits become floats, and such grey stays grey.
    """
    channels, height, width = shape
    if pixels.shape == (height, width, channels):
        return pixels
    if channels not in (1, 3) or pixels.shape[2] not in (1, 2, 3, 4):
        raise InputError(
            f"the model takes images of shape [{height}, {width}, {channels}], "
            f"and one of shape {list(pixels.shape)} cannot be converted"
        )
    if pixels.shape[2] in (2, 4):
        pixels = pixels_of(Image.fromarray(pixels), lost)
    if channels < pixels.shape[2] and (pixels != pixels[..., :1]).any():
        lost.add(Loss.COLOUR)
    ratio = pixels.shape[0] * width / (pixels.shape[1] * height)
    if min(ratio, 1 / ratio) < _LEAST_SHARE_KEPT:
        lost.add(Loss.EDGES)
    if pixels.dtype == np.uint8:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        planes = [image.convert("L" if channels == 1 else "RGB")]
    else:
        values = pixels @ _LUMA if channels < pixels.shape[2] else pixels
        planes = [Image.fromarray(one.astype(np.float32)) for one in np.moveaxis(values, 2, 0)]
    scaled = (ImageOps.fit(plane, (width, height), Image.Resampling.BILINEAR) for plane in planes)
    return np.dstack(list(map(np.asarray, scaled)))


def for_model(pixels: np.ndarray, shape: Shape, pixel_range: Range, lost: set[Loss]) -> np.ndarray:
    """Fit an image to a model's shape, in 8 bits. With no range, those are the top 8 of 16."""
    if pixel_range is not None:
        pixels = fitted_image(pixels, shape, lost)
    return fitted_image(to_levels(pixels, pixel_range, lost), shape, lost)
