"""Crop, flip and cutout for a whole batch at once."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from boldsam.errors import InputError
from boldsam.kernels.pixels import pick_pixels


def check_sizes(height: int, width: int, crop: int, cutout: int) -> None:
    for name, size in [("crop", crop), ("cutout", cutout)]:
        if not 0 <= size < min(height, width):
            raise InputError(
                f"{name} must be from 0 to {min(height, width) - 1} pixels for {width}×{height} "
                f"images, not {size}"
            )


def augmenter(
    shape: tuple[int, ...], settings: Mapping[str, Any]
) -> Callable[[Tensor, torch.Generator], Tensor]:
    """Return a function that augments batches of this `shape`, after checking the sizes."""
    crop, flip, cutout = (settings.get(key) or 0 for key in ("crop", "flip", "cutout"))
    if len(shape) != 3 or not (crop or flip or cutout):
        return lambda x, generator: x
    check_sizes(shape[1], shape[2], crop, cutout)
    return lambda x, g: augment(x, crop=crop, flip=bool(flip), cutout=cutout, generator=g)


def augment(
    images: Tensor,
    *,
    crop: int = 0,
    flip: bool = False,
    cutout: int = 0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Augment [n, channels, height, width] images, each by its own draw. The input is not changed.

    Args:
        images: On any device.
        crop: Move by up to this many pixels each way, reflecting at the edges.
        flip: Mirror half of the images left to right.
        cutout: Zero a square of this side, which may hang over the edge.
        generator: A CPU generator, or None for torch's own.
    """
    count, _, height, width = images.shape
    check_sizes(height, width, crop, cutout)

    def draw(low: int, high: int) -> Tensor:
        drawn = torch.randint(low, high, (count, 1), generator=generator)
        return drawn.to(images.device, non_blocking=True)

    rows, columns = (torch.arange(size, device=images.device) for size in (height, width))
    if crop or flip:
        source_rows = _reflected(rows + draw(-crop, crop + 1), height)
        source_columns = _reflected(columns + draw(-crop, crop + 1), width)
        if flip:
            source_columns = torch.where(draw(0, 2) == 1, source_columns.flip(1), source_columns)
        pixels = images.permute(0, 2, 3, 1).contiguous()
        images = _picked(pixels, source_rows, source_columns).permute(0, 3, 1, 2)
    if cutout:
        top, left = draw(0, height) - cutout // 2, draw(0, width) - cutout // 2
        in_rows = (rows >= top) & (rows < top + cutout)
        in_columns = (columns >= left) & (columns < left + cutout)
        images = images.masked_fill(in_rows[:, None, :, None] & in_columns[:, None, None, :], 0)
    return images


def _picked(pixels: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Gather each image's own rows and columns from [n, height, width, channels]."""
    count, _, width, channels = pixels.shape
    if pixels.is_cpu and pixels.dtype == torch.float32 and not pixels.requires_grad:
        out = torch.empty_like(pixels)
        pick_pixels(pixels.numpy(), rows.numpy(), columns.numpy(), out.numpy())
        return out
    sources = (rows[:, :, None] * width + columns[:, None, :]).view(count, -1, 1)
    return pixels.flatten(1, 2).gather(1, sources.expand(-1, -1, channels)).view(pixels.shape)


def _reflected(indices: Tensor, size: int) -> Tensor:
    return size - 1 - (size - 1 - indices.abs()).abs()
