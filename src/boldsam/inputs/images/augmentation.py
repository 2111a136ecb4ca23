"""Augmenting batches of images in training, and describing them to the harm check."""

import torch
from torch import Tensor
from torch.nn import functional as F

from boldsam.errors import InputError
from boldsam.inputs.images.standardization import Standardization
from boldsam.inputs.warping import averaged
from boldsam.kernels.pixels import pick_pixels

_FILTERS, _SIDE = 24, 32


def check_sizes(height: int, width: int, crop: int, cutout: int) -> None:
    for name, size in [("crop", crop), ("cutout", cutout)]:
        if not 0 <= size < min(height, width):
            raise InputError(
                f"{name} must be from 0 to {min(height, width) - 1} pixels for {width}×{height} "
                f"images, not {size}"
            )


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


def exposed(
    images: Tensor, standard: Standardization, stops: float, generator: torch.Generator
) -> Tensor:
    """Multiply the pixels of each standardised image by up to 2**stops, or divide them by that.

    Small changes are the likeliest. What would be brighter than white is white.
    """
    count, channels, height, width = images.shape
    drawn = torch.rand(2, count, 1, 1, generator=generator)
    gains = (2 ** (stops * (drawn[0] - drawn[1]))).to(images, non_blocking=True)
    # Whole rows at once: torch is slow to broadcast over a last axis of three.
    mean, std = (images.new_tensor(own).repeat(width) for own in (standard.mean, standard.std))
    rows = images.permute(0, 2, 3, 1).reshape(count, height, -1)
    rows = torch.addcmul((gains - 1) * (mean / std), rows, gains).clamp_(max=(1 - mean) / std)
    return rows.view(count, height, width, channels).permute(0, 3, 1, 2)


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


def picture_outline(x: Tensor) -> Tensor:
    """Describe pictures by their rows, their columns, and what random filters find anywhere."""
    x = _shrunk(x, 2 * _SIDE)
    found = [F.adaptive_avg_pool2d(x, 6)]
    found += [averaged(x.square().mean(1).mean(axis)[:, None], _SIDE) for axis in (1, 2)]
    generator = torch.Generator().manual_seed(0)
    filters = torch.randn(_FILTERS, x.shape[1], 5, 5, generator=generator)
    filters -= filters.mean((2, 3), keepdim=True)
    for most in (_SIDE, _SIDE // 2):
        responses = F.conv2d(F.pad(_shrunk(x, most), [2] * 4, "replicate"), filters).flatten(2)
        size = responses.square().mean((1, 2))[:, None].sqrt() + 1e-6
        found += [responses.amax(2) / size, responses.amin(2) / size, responses.std(2) / size]
    return torch.cat([part.flatten(1) for part in found], 1)


def _shrunk(x: Tensor, most: int) -> Tensor:
    return F.adaptive_avg_pool2d(x, (min(most, x.shape[2]), min(most, x.shape[3])))
