"""Corruptions that move or mix pixels. Lengths are in pixels of a 32×32 image."""

import math

import numpy as np
from PIL import Image
from scipy import ndimage

from boldsam.data.corruptions.draws import Draws

_SIDE = 32


def unit(x: np.ndarray) -> float:
    """Return the factor by which lengths grow for images larger than 32×32. It is at least 1."""
    return max(1, min(x.shape[1:3]) / _SIDE)


def _smoothed(x: np.ndarray, std: float) -> np.ndarray:
    return ndimage.gaussian_filter(x, std, mode="nearest", axes=(1, 2))


def _mixed(x: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Make each new row and column of the images a weighted sum of the old ones."""
    planes = rows.astype(x.dtype) @ np.moveaxis(x, -1, 1) @ columns.T.astype(x.dtype)
    return np.moveaxis(planes, 1, -1)


def zoomed(x: np.ndarray, factor: float) -> np.ndarray:
    def interpolation(size: int) -> np.ndarray:
        centred = np.arange(size) - (size - 1) / 2
        return np.maximum(0, 1 - abs(centred[:, None] / factor - centred))

    return _mixed(x, *map(interpolation, x.shape[1:3]))


def streaked(x: np.ndarray, radius: float, std: float, degrees: np.ndarray) -> np.ndarray:
    """Blur each image along its own angle, with a trail that fades like half a Gaussian."""
    count, height, width, _ = x.shape
    distances = np.arange(round(2 * radius * unit(x)) + 1)
    weights = np.exp(-0.5 * (distances / (std * unit(x))) ** 2)
    angles, total = np.radians(degrees)[:, None], np.zeros_like(x)
    for distance, weight in zip(distances, weights / weights.sum(), strict=True):
        if weight > 1e-5:
            rows, columns = (
                (np.arange(size) + np.rint(distance * along(angles)).astype(int)).clip(0, size - 1)
                for size, along in [(height, np.sin), (width, np.cos)]
            )
            total += weight * x[np.arange(count)[:, None, None], rows[..., None], columns[:, None]]
    return total


def defocus_blur(x: np.ndarray, draws: Draws, radius: float, softness: float) -> np.ndarray:
    reach = int(radius * unit(x)) + round(unit(x))
    offsets = np.arange(-reach, reach + 1)
    disk = 1.0 * (np.hypot(offsets[:, None], offsets) <= radius * unit(x))
    lens = ndimage.gaussian_filter(disk, softness * unit(x), mode="constant", radius=round(unit(x)))
    return ndimage.correlate(x, (lens / lens.sum())[None, :, :, None], mode="mirror")


def glass_blur(x: np.ndarray, draws: Draws, std: float, reach: int, rounds: int) -> np.ndarray:
    """Blur the images and replace each pixel by a random nearby one, as frosted glass would.

    From the bottom right, each pixel copies one that lies up to `reach` above and left of it.
    """
    reach, std, (count, height, width, _) = round(reach * unit(x)), std * unit(x), x.shape
    x = _smoothed(x, std)
    rows, columns = np.indices((height, width))
    is_inner = (np.minimum(rows, columns) > reach) & (rows <= height - reach)
    is_inner &= columns <= width - reach
    order = np.flatnonzero(is_inner)[::-1]
    for _ in range(rounds):
        down, right = (
            np.floor(draws.uniform(-reach, reach, 2, len(order))).astype(int).swapaxes(0, 1)
        )
        sources = order + down.clip(max=reach - 1) * width + right.clip(max=reach - 1)
        pixels = x.reshape(count, height * width, -1)
        for at, position in enumerate(order):
            pixels[:, position] = pixels[np.arange(count), sources[:, at]]
        x = pixels.reshape(x.shape)
    return _smoothed(x, std)


def motion_blur(x: np.ndarray, draws: Draws, radius: float, std: float) -> np.ndarray:
    return streaked(x, radius, std, draws.uniform(-45, 45))


def zoom_blur(x: np.ndarray, draws: Draws, most: float) -> np.ndarray:
    """Average each image with several enlarged copies of itself.

    As in the published set, each zoom takes whole pixels, so it is off centre and blurs more.
    """

    def interpolation(size: int, factor: float) -> np.ndarray:
        taken = math.ceil(size / factor)
        stretched, pixels = int(taken * factor + 0.5), np.arange(size)
        steps = pixels + (stretched - size) // 2
        sources = (size - taken) // 2 + steps * (taken - 1) / max(1, stretched - 1)
        return np.maximum(0, 1 - abs(sources[:, None] - pixels))

    factors = np.arange(100, round(100 * most) + 1) / 100
    zooms = (
        _mixed(x, *(interpolation(size, f) for size in x.shape[1:3])) for f in factors.tolist()
    )
    return sum(zooms, x) / (len(factors) + 1)


def elastic_transform(
    x: np.ndarray, draws: Draws, strength: float, smoothness: float, skew: float
) -> np.ndarray:
    """Distort each image by a random affine map, and then by a smooth random field.

    The constants are shares of the image's side.
    """
    count, height, width, channels = x.shape
    side, grid = min(height, width), np.indices((height, width), float)
    corners = np.array([height, width]) // 2 + max(1, side // 3) * np.array(
        [[1, 1], [-1, 1], [-1, -1]]
    )
    moved = corners + draws.uniform(-skew * side, skew * side, 3, 2)
    back = np.linalg.solve(np.dstack([moved, np.ones((count, 3))]), corners[None].astype(float))
    skewed = np.einsum("nij,ihw->njhw", back, np.concatenate([grid, np.ones((1, height, width))]))
    field = draws.uniform(-1, 1, 2, height, width)
    field = ndimage.gaussian_filter(field, smoothness * side, truncate=3, axes=(2, 3))
    result = np.empty_like(x)
    for at, channel in np.ndindex(count, channels):
        plane = ndimage.map_coordinates(x[at, ..., channel], skewed[at], order=1, mode="mirror")
        points = grid + strength * side * field[at]
        result[at, ..., channel] = ndimage.map_coordinates(plane, points, order=1, mode="reflect")
    return result


def pixelate(x: np.ndarray, draws: Draws, scale: float) -> np.ndarray:
    def down_and_up(size: int) -> np.ndarray:
        """Return the matrix that shrinks one axis and enlarges it, as Pillow's box filter does."""
        unit_rows = Image.fromarray(np.eye(size, dtype=np.float32))
        small = unit_rows.resize((size, max(1, int(size * scale))), Image.Resampling.BOX)
        return np.asarray(small.resize((size, size), Image.Resampling.BOX))

    return _mixed(x, *map(down_and_up, x.shape[1:3]))
